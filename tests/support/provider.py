"""npm's `oidc-provider`, as a process on loopback."""

import json
from pathlib import Path

from tests.support import needs
from tests.support.ports import free_port
from tests.support.servers import Process, listening, until


class Provider(Process):
    def __init__(self, folder, console_url):
        super().__init__(folder)
        self.port, self.console_url = free_port(), console_url
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        if not (needs.ROOT / "node_modules" / "oidc-provider").exists():
            needs.lacking("oidc-provider: run `npm ci`")
        script, back = Path(__file__).with_suffix(".js"), f"{self.console_url}/login/oidc/callback"
        self.launch(needs.program("node"), script, self.port, back, self.folder / "accounts.json")
        until(lambda: listening(self.port), 60, self.log)
        return self

    def knows(self, subject, groups, **claims):
        (self.folder / "accounts.json").write_text(json.dumps({subject: {"realm": {"roles": groups}, **claims}}))

    def section(self, issuer=None):
        return (
            f'[oidc]\nissuer = "{issuer or self.url}/"\nclient_id = "ldct"\nclient_secret = "secret"\n'
            f'console_url = "{self.console_url}"\nroles_claim = "realm.roles"\n'
            'radiologists = ["chest"]\nadmins = ["it"]'
        )

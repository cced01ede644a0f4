"""The console in this process, used as a browser or a script would."""

import re

from flask.testing import FlaskClient

from dicom_node.admin import users
from dicom_node.console.app import create_app
from storage.tables.people import Role

PASSWORD = "correct horse"


class Browser(FlaskClient):
    def submit(self, path, **fields):
        token = re.search(r'name="csrf_token" value="(.+?)"', self.get("/login").text)[1]
        return self.post(path, data=fields | {"csrf_token": token})

    def log_in(self, name, password=PASSWORD):
        return self.submit("/login", user=name, password=password)

    @property
    def is_in(self):
        return self.get("/").status_code == 200


def console(site):
    app = create_app(site, dict, list)
    app.test_client_class = Browser
    return app


def quick_hashes(monkeypatch):
    """The real function, at a cost that would be too low for real passwords."""
    hashed = users.generate_password_hash
    monkeypatch.setattr(users, "generate_password_hash", lambda password: hashed(password, "scrypt:256:8:1"))


def staff(site):
    """A user for each role, named after it. Gives the headers that carry their tokens."""
    for role in Role:
        users.add(site, role, [role], PASSWORD, "Müller^Anna" if role == Role.RADIOLOGIST else "", "tester")
    return {role: {"Authorization": f"Bearer {users.new_token(site, role, 'tester')}"} for role in Role}

"""The commented configuration file and the configuration reference, both made from the settings."""

import json
from collections.abc import Iterator
from typing import Any, get_origin

from dicom_node.settings import Settings, section_of

_EXAMPLES: dict[str, Any] = {
    "ae_title": "OTHER",
    "host": "pacs.example.org",
    "port": 104,
    "address": "192.0.2.0/24",
    "database_url": "postgresql+psycopg://ldct@localhost/ldct",
    "only": "screening|LDCT",
    "never": "angio",
    "accept": {"StationName": "^CT[12]$"},
    "exclude": {"0018,1030": "research"},
    "weights_dir": "weights",
    "risk_dir": "risk",
    "min_confidence": 0.5,
    "organization": "Example Hospital",
    "certificate": "node.crt",
    "key": "node.key",
    "trusted": "peers.crt",
    "password": "",
    "issuer": "https://login.example.org",
    "client_id": "ldct-node",
    "client_secret": "",
    "console_url": "https://ldct.example.org",
    "webhook": "https://alerts.example.org/ldct",
    "broker_url": "redis://localhost:6379/0",
}


def _heading(name: str) -> str:
    return f"[[{name}]]" if get_origin(Settings.model_fields[name].annotation) is tuple else f"[{name}]"


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(", ", " = "))


def configuration_file(given: dict[str, dict[str, Any]]) -> str:
    """`given` holds the keys to set; every other key is shown commented out."""
    lines = ["# ldct-node. Check this file with `ldct-node doctor`. Keys after a # show their default, or an example."]
    for name in Settings.model_fields:
        section, values = section_of(name), given.get(name, {})
        optional = not values and (Settings.model_fields[name].default in (None, ()))
        lines += ["", f"# --- {section.__doc__}", f"{'# ' * optional}{_heading(name)}"]
        for key, field in section.model_fields.items():
            default = None if field.is_required() else field.default
            value = values.get(key, _EXAMPLES.get(key) if default is None else default)
            lines += [
                f"## {field.description}",
                f"{'# ' * (key not in values)}{key} = {_toml(value)}",
            ]
    return "\n".join(lines) + "\n"


def reference() -> Iterator[str]:
    for name in Settings.model_fields:
        section = section_of(name)
        yield from (
            f"### `{_heading(name)}`",
            "",
            f"{section.__doc__}",
            "",
            "| Key | Default | Meaning |",
            "|---|---|---|",
        )
        for key, field in section.model_fields.items():
            default = (
                "required" if field.is_required() else "" if field.default is None else f"`{json.dumps(field.default)}`"
            )
            yield f"| `{key}` | {default} | {field.description} |"
        yield ""

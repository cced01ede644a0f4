"""The commented configuration file and the configuration reference, both made from the settings."""

import json
from collections.abc import Iterator
from typing import Any, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from dicom_node.settings import Section, Settings, subsections

_EXAMPLES: dict[str, Any] = {
    "ae_title": "OTHER",
    "host": "pacs.example.org",
    "port": 104,
    "address": "192.0.2.0/24",
    "warn_free_mb": 50000,
    "proxy": "127.0.0.1",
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
    "hl7.port": 2575,
    "hl7.senders": ["192.0.2.10"],
    "hl7.bind": "192.0.2.5",
    "charsets": {"192.0.2.10": "8859/1"},
    "screens": "71271|LDCT",
    "hl7.destinations.host": "ris.example.org",
    "hl7.destinations.port": 6661,
    "hl7.destinations.label": "RIS",
    "fhir.destinations.url": "https://ehr.example.org/fhir/R4",
    "fhir.destinations.label": "EHR",
    "patient_system": "urn:oid:2.999.1",
    "issuer_systems": {"OTHER": "urn:oid:2.999.2"},
    "url": "https://vna.example.org/dicom-web",
    "label": "VNA",
    "token": "",
    "token_file": "token.txt",
    "token_url": "https://login.example.org/token",
    "scope": "",
}


def _sections(model: type[BaseModel] = Settings, prefix: str = "") -> Iterator[tuple[str, str, type[Section], bool]]:
    """Each that has keys: its name, its heading, itself, and whether it is absent by default."""
    for key, section in subsections(model).items():
        field, name = model.model_fields[key], prefix + key
        if _keys(section):
            heading = f"[[{name}]]" if get_origin(field.annotation) is tuple else f"[{name}]"
            yield name, heading, section, field.default in (None, ())
        yield from _sections(section, f"{name}.")


def _keys(section: type[Section]) -> dict[str, FieldInfo]:
    return {key: field for key, field in section.model_fields.items() if key not in subsections(section)}


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(", ", " = "))


def configuration_file(given: dict[str, dict[str, Any]]) -> str:
    """`given` holds the keys to set; every other key is shown commented out."""
    lines = ["# ldct-node. Check this file with `ldct-node doctor`. Keys after a # show their default, or an example."]
    for name, heading, section, is_optional in _sections():
        values = given.get(name, {})
        lines += ["", f"# --- {section.__doc__}", f"{'# ' * (is_optional and not values)}{heading}"]
        for key, field in _keys(section).items():
            default = None if field.is_required() else field.default
            value = _EXAMPLES.get(f"{name}.{key}", _EXAMPLES.get(key) if default is None else default)
            lines += [f"## {field.description}", f"{'# ' * (key not in values)}{key} = {_toml(values.get(key, value))}"]
    return "\n".join(lines) + "\n"


def reference() -> Iterator[str]:
    for _, heading, section, _ in _sections():
        yield from (f"### `{heading}`", "", f"{section.__doc__}", "", "| Key | Default | Meaning |", "|---|---|---|")
        for key, field in _keys(section).items():
            default = (
                "required" if field.is_required() else "" if field.default is None else f"`{json.dumps(field.default)}`"
            )
            yield f"| `{key}` | {default} | {field.description} |"
        yield ""

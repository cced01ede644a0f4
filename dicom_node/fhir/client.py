"""Post a result to a FHIR server. It counts as delivered only if the answer reports a success for every entry."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from dicom_node.delivery.faults import Refused
from dicom_node.delivery.reports import Send
from dicom_node.delivery.statement import Statement
from dicom_node.errors import PeerError
from dicom_node.fhir.bundle import OWN_SYSTEM, transaction
from dicom_node.settings import FhirDestination, Settings
from dicom_node.web_session import WebSession

_JSON = "application/fhir+json"
_SEVERAL = ", so it has several patients or reports under one identifier"


@contextmanager
def connected(settings: Settings, destination: FhirDestination) -> Iterator[Send]:
    """Raises PeerError."""
    with _session(settings, destination) as session:
        session.reach("metadata?_summary=true")
        yield partial(_send, session, destination)


def probe(settings: Settings, destination: FhirDestination) -> str:
    """It only reads. A server may show its capabilities to anybody, so a search tries the credentials."""
    with _session(settings, destination) as session:
        session.check(answer := session.get(f"{destination.url}/metadata"))
        try:
            version = answer.json()["fhirVersion"]
        except (ValueError, KeyError, TypeError) as error:
            raise PeerError(f"{destination.name} is no FHIR server. Check url in this node's file.") from error
        if not re.fullmatch(r"4\.[0-3]\.\d", str(version)):
            raise PeerError(f"{destination.name} does not speak FHIR R4. Give the address of its R4 interface.")
        session.check(session.get(f"{destination.url}/DiagnosticReport", params={"identifier": f"{OWN_SYSTEM}|doctor"}))
    is_linked = destination.patient_system or destination.issuer_systems
    return f"FHIR {version}{'' if is_linked else '; set patient_system, or results go under Patients of their own'}"


def _session(settings: Settings, destination: FhirDestination) -> WebSession:
    session = WebSession(settings, destination)
    session.headers["Accept"] = _JSON
    return session


def _send(session: WebSession, destination: FhirDestination, statement: Statement) -> None:
    if "|" in statement.outgoing.message.patient_id:  # some servers split at it even when it is escaped
        raise Refused("The patient ID holds a |, with which a FHIR server may find somebody else.")
    bundle = transaction(statement, destination)
    answer = session.post(destination.url, json.dumps(bundle).encode(), headers={"Content-Type": _JSON})
    session.check(answer, _SEVERAL if answer.status_code == 412 else "")
    try:
        statuses = [str(entry["response"]["status"]) for entry in answer.json()["entry"]]
    except ValueError, KeyError, TypeError:
        statuses = []
    stored = sum(status.startswith("2") for status in statuses)
    if stored != len(bundle["entry"]):
        raise PeerError(f"{destination.name} confirmed {stored} of the result's {len(bundle['entry'])} resources.")

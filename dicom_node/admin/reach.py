"""Whether a peer answers, whichever protocol it speaks. Nothing is stored there, and nobody is alerted."""

import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

lazy import requests

from dicom_node.dimse.scu import echo as c_echo
from dicom_node.errors import PeerError, UserError
from dicom_node.settings import FhirDestination, Hl7Destination, Peer, Settings, WebPeer
lazy from dicom_node.dicomweb import qido
lazy from dicom_node.fhir import client as fhir
lazy from dicom_node.hl7 import sender as hl7

SECONDS = 15


@dataclass(frozen=True)
class Contact:
    name: str
    protocol: str
    where: str
    use: str  # `priors`, `results`, or both
    probe: Callable[[], str | None]  # gives what it learnt, or raises PeerError

    def echo(self) -> str:
        learnt = self.probe()
        return f"{self.name} answered{f' ({learnt})' if learnt else ''}."


def contacts(settings: Settings) -> list[Contact]:
    uses = ("priors", settings.all_archives.values()), ("results", settings.all_destinations.values())
    dimse = [
        Contact(
            peer.name,
            "DICOM",
            _where(peer),
            " and ".join(use for use, peers in uses if peer in peers),
            partial(c_echo, settings, peer),
        )
        for peer in settings.all_peers
    ]
    return dimse + interfaces(settings)


def interfaces(settings: Settings) -> list[Contact]:
    """The peers that speak DICOMweb, HL7 or FHIR."""
    web, servers, receivers = settings.dicomweb, settings.fhir.destinations, settings.hl7.destinations
    return [
        *(Contact(one.name, one.protocol, one.url, "priors", partial(_qido, settings, one)) for one in web.archives),
        *(
            Contact(one.name, one.protocol, one.url, "results", partial(_qido, settings, one))
            for one in web.destinations
        ),
        *(Contact(one.name, "HL7", _where(one), "results", partial(_mllp, settings, one)) for one in receivers),
        *(Contact(one.name, one.protocol, one.url, "results", partial(_fhir, settings, one)) for one in servers),
    ]


def echo(settings: Settings, name: str) -> str:
    """Of every peer that has that name."""
    known = contacts(settings)
    if not (named := [contact for contact in known if contact.name == name]):
        raise UserError(f"The peers are: {', '.join(dict.fromkeys(contact.name for contact in known)) or 'none'}.")
    return " ".join(dict.fromkeys([contact.echo() for contact in named]))


def webhook(address: str) -> str:
    """It only connects, since any request may set an alert off. The address is a secret, and is never quoted."""
    try:
        parts = urlsplit(address)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError
    except (KeyError, ValueError) as error:
        raise UserError("programme.webhook must be an address that starts with https:// or http://.") from error
    with requests.Session() as session:
        environment = session.merge_environment_settings(address, {}, None, None, None)
    if requests.utils.select_proxy(address, environment["proxies"]):
        return "not tried, since the environment names a proxy for it; the first alert will prove it"
    try:
        with socket.create_connection((parts.hostname, port), SECONDS) as connection:
            if parts.scheme == "https":
                _trusting(environment["verify"]).wrap_socket(connection, server_hostname=parts.hostname).close()
    except ssl.SSLError as error:
        raise PeerError(f"TLS failed ({error.reason}). For your own authority, set REQUESTS_CA_BUNDLE.") from error
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise PeerError(f"It cannot be reached ({cause}). Check programme.webhook, and the firewall.") from error
    return "takes a connection; no alert was sent"


def _trusting(verify: object) -> ssl.SSLContext:
    """The authorities that an alert would trust."""
    path = verify if isinstance(verify, str) else requests.utils.DEFAULT_CA_BUNDLE_PATH
    return ssl.create_default_context(capath=path) if Path(path).is_dir() else ssl.create_default_context(cafile=path)


def _where(peer: Peer | Hl7Destination) -> str:
    return f"{peer.host}:{peer.port}{', TLS' if peer.tls else ''}"


def _qido(settings: Settings, peer: WebPeer) -> str:
    with qido.querying(settings, peer, SECONDS) as asked:
        asked.find("STUDY", ("StudyInstanceUID",), PatientID="LDCT-NODE-DOCTOR")
    return "answers queries"


def _mllp(settings: Settings, destination: Hl7Destination) -> str:
    """HL7 has no message that is sure to change nothing."""
    with hl7.connected(settings, destination):
        return "takes a connection; the first result will prove its ACK"


def _fhir(settings: Settings, server: FhirDestination) -> str:
    """A function of its own, so that listing the peers imports no client."""
    return fhir.probe(settings, server)

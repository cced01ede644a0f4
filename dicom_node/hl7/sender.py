"""Send a result over MLLP. Only an accepting ACK for that very message counts."""

import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from dicom_node.delivery.faults import Refused, TurnedAway
from dicom_node.delivery.reports import Send
from dicom_node.delivery.statement import Statement
from dicom_node.dimse import tls
from dicom_node.errors import PeerError, UserError
from dicom_node.hl7 import mllp
from dicom_node.hl7.oru import oru
from dicom_node.hl7.reading import Unusable, parse_answer
from dicom_node.settings import CHARSETS, Hl7Destination, Settings

_CONNECT_SECONDS, _AFTER_A_STRAY_SECONDS = 10, 3


@contextmanager
def connected(settings: Settings, destination: Hl7Destination) -> Iterator[Send]:
    """A connection for each message, so that a late ACK is never taken for the next one's. Raises PeerError."""
    name, host = destination.name, destination.host
    try:
        secure = tls.context(settings.tls, server=False) if destination.tls and settings.tls else None
        connection = socket.create_connection((host, destination.port), _CONNECT_SECONDS)
        if secure:
            connection = secure.wrap_socket(connection, server_hostname=host)
    except ssl.SSLError as error:
        raise PeerError(tls.why_not(name, error)) from error
    except OSError as error:
        advice = "Check host and port in this node's file, and the firewall"
        raise PeerError(f"{name} cannot be reached ({error.strerror or 'timed out'}). {advice}.") from error
    except UserError as error:
        raise PeerError(str(error)) from error
    with connection:
        yield partial(_send, settings, destination, connection)


def _send(settings: Settings, destination: Hl7Destination, connection: socket.socket, statement: Statement) -> None:
    message, name, codec = statement.outgoing.message, destination.name, CHARSETS[destination.charset]
    try:
        f"{message.patient_id}{statement.issuer}{message.accession}".encode(codec)
    except UnicodeEncodeError as error:
        raise Refused(f"{destination.charset} cannot spell this exam's identifiers. Change `charset`.") from error
    try:
        connection.sendall(mllp.framed(oru(statement, settings, destination).encode(codec, "replace")))
        code, cause = _acknowledgement(connection, message.control_id, destination.timeout_seconds)
    except ssl.SSLError as error:
        raise PeerError(tls.why_not(name, error)) from error
    except (OSError, EOFError, mllp.TooLong, Unusable) as error:
        raise PeerError(f"{name} gave no ACK for the message. Check that this is its MLLP port.") from error
    if code in ("AA", "CA"):
        return
    if code not in ("AE", "AR", "CE", "CR"):
        raise PeerError(f"{name} answered with an ACK that neither accepts nor rejects the message.")
    # The ACK's own words may name the patient, so only its codes are kept.
    said = f"{name} answered {code}{f', error {cause}' if cause.isdecimal() and len(cause) < 4 else ''}."
    raise (Refused if code in ("AE", "CR") else TurnedAway)(f"{said} Look for message {message.control_id} there.")


def _acknowledgement(connection: socket.socket, control_id: str, seconds: float) -> tuple[str, str]:
    """MSA-1 and ERR-3."""
    frames, deadline = mllp.Frames(connection), time.monotonic() + seconds
    while True:
        found = {segment.name: segment for segment in parse_answer(frames.read(deadline))}
        if "MSA" in found and found["MSA"].get(2) == control_id:
            return found["MSA"].get(1), found["ERR"].get(3) if "ERR" in found else ""
        deadline = min(deadline, time.monotonic() + _AFTER_A_STRAY_SECONDS)

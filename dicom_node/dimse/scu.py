"""The node as SCU: open an association, or say why not and what to change."""

import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydicom import Dataset
from pynetdicom import AE, build_context, build_role, evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification

from dicom_node.dimse import internals, tls
from dicom_node.dimse.syntaxes import DECODABLE, MAX_PDU_BYTES, PLAIN
from dicom_node.errors import PeerError
from dicom_node.settings import Peer, Settings

_CONNECT_SECONDS, _WATCH_SECONDS, _LONGEST_SECONDS = 10, 0.5, 86400


@contextmanager
def associate(
    settings: Settings,
    peer: Peer,
    classes: Sequence[str],
    seconds: float,
    *,
    idle_seconds: Callable[[], float] | None = None,
    receiving: Sequence[str] = (),
    handlers: Sequence[Any] = (),
) -> Iterator[Association]:
    """Cut off after `seconds` in all, or once `idle_seconds` gives that many. Raises PeerError.

    `receiving` names the storage classes that a C-GET may send back.
    """
    entity = AE(settings.node.ae_title)
    entity.connection_timeout = entity.acse_timeout = min(_CONNECT_SECONDS, seconds)
    entity.dimse_timeout = entity.network_timeout = _LONGEST_SECONDS if idle_seconds else seconds
    contexts = [build_context(sop_class, [*PLAIN]) for sop_class in classes]
    # A context for each syntax lets the archive send images as it holds them.
    contexts += [build_context(sop_class, syntax) for sop_class in receiving for syntax in DECODABLE]
    secure = (tls.context(settings.tls, server=False), peer.host) if peer.tls and settings.tls else None
    try:
        association = entity.associate(
            peer.host,
            peer.port,
            contexts,
            peer.ae_title,
            MAX_PDU_BYTES,
            [build_role(sop_class, scp_role=True) for sop_class in receiving],
            tls_args=secure,
            evt_handlers=[(evt.EVT_CONN_OPEN, lambda event: internals.tune(event.assoc)), *handlers],
        )
    except OSError as error:
        raise PeerError(
            f"The host name of {peer.ae_title}, {peer.host}, is unknown. Correct it in this node's file."
        ) from error
    if not association.is_established:
        raise PeerError(_why_not(settings, peer, association, secure[0] if secure else None))
    done = threading.Event()

    def watch() -> None:
        while not done.wait(min(seconds, _WATCH_SECONDS) if idle_seconds else seconds):
            if idle_seconds is None or idle_seconds() >= seconds:
                internals.hang_up(association)
                return

    threading.Thread(target=watch, name="watchdog", daemon=True).start()
    try:
        yield association
    except RuntimeError as error:  # pynetdicom's, for a request on an association that has ended
        raise PeerError(f"{peer.ae_title} broke the association off.") from error
    finally:
        association.release()
        done.set()


def accepts(association: Association, sop_class: str) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)


def status_of(answer: Dataset, peer: Peer, request: str) -> int:
    """pynetdicom signals a timeout or an abort by an empty answer."""
    if "Status" not in answer:
        raise PeerError(f"{peer.ae_title} stalled or broke off during {request}.")
    return int(answer.Status)


def echo(settings: Settings, peer: Peer) -> None:
    with associate(settings, peer, [Verification], _CONNECT_SECONDS) as association:
        if status := status_of(association.send_c_echo(), peer, "C-ECHO"):
            raise PeerError(f"{peer.ae_title} answered C-ECHO with status 0x{status:04X}.")


def registration_advice(settings: Settings, peer: Peer) -> str:
    node = settings.node
    host = socket.gethostname() if node.bind in ("0.0.0.0", "::") else node.bind  # noqa: S104
    return f"In {peer.ae_title}, register AE title {node.ae_title} at {host}:{node.port}"


def _why_not(settings: Settings, peer: Peer, association: Association, secure: ssl.SSLContext | None) -> str:
    where = f"{peer.ae_title} at {peer.host}:{peer.port}"
    if association.is_rejected:
        reason = getattr(association.acceptor.primitive, "reason_str", "no reason given")
        if "Called" in reason:
            return f"{where} does not answer to that AE title. Correct ae_title in this node's file."
        return f"{where} rejected the association ({reason}). {registration_advice(settings, peer)}."
    if association.rejected_contexts:
        names = ", ".join(
            dict.fromkeys(c.abstract_syntax.name for c in association.rejected_contexts if c.abstract_syntax)
        )
        return f"{where} refuses {names}. Allow that for {settings.node.ae_title} in {peer.ae_title}."
    try:  # pynetdicom only logs why a connection failed, so find out again
        with socket.create_connection((peer.host, peer.port), 2) as connection:
            if secure:
                secure.wrap_socket(connection, server_hostname=peer.host).close()
    except ssl.SSLError as error:
        return tls.why_not(where, error)
    except OSError as error:
        advice = "Check host and port in this node's file, and the firewall"
        return f"{where} cannot be reached ({error.strerror or 'timed out'}). {advice}."
    advice = "it trusts this node's certificate" if secure else "it does not need tls = true"
    return (
        f"{where} took the connection but gave no DICOM answer. Check that this is its DICOM port, and that {advice}."
    )

"""The MLLP port. Each connection has a thread, and its messages are taken in their order."""

import socket
import socketserver
import threading
import time
from contextlib import suppress
from typing import Any

from dicom_node.dimse import tls
from dicom_node.errors import UserError
from dicom_node.hl7 import inbox, mllp
from dicom_node.logs import log
from dicom_node.network import is_from
from dicom_node.site import Site
from storage import senders
from storage.database import DatabaseError

_MOST_CONNECTIONS = 32
_HANDSHAKE_SECONDS, _MESSAGE_SECONDS, _RECORD_SECONDS = 15, 60, 30
_TOO_LONG = f"The message is longer than {mllp.MOST_BYTES >> 20} MiB."


class Listener(socketserver.ThreadingTCPServer):
    """Serves in the background until `stop`."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = _MOST_CONNECTIONS

    def __init__(self, site: Site) -> None:
        settings = site.settings
        address = settings.hl7.bind or settings.node.bind, settings.hl7.port or 0
        self.site, self.secure = (
            site,
            tls.context(settings.tls, server=True) if settings.hl7.tls and settings.tls else None,
        )
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self._active_at: dict[socket.socket, float] = {}
        self._recorded_at = float("-inf")
        try:
            super().__init__(address, socketserver.BaseRequestHandler)
        except OSError as error:
            raise UserError(f"hl7.port: {address[0]}:{address[1]} cannot be opened: {error.strerror}.") from error
        threading.Thread(target=self.serve_forever, args=(0.1,), name="hl7", daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in list(self._active_at):
            _hang_up(connection)

    def finish_request(self, request: Any, client_address: Any) -> None:
        address, hl7 = client_address[0].removeprefix("::ffff:"), self.site.settings.hl7
        if not any(is_from(allowed, address) for allowed in hl7.senders):
            with suppress(DatabaseError):
                senders.note(self.site.database, "", "", address)
            return self._note(f"Rejected an HL7 connection from {address}: add it to hl7.senders.")
        request.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        request.settimeout(_HANDSHAKE_SECONDS)
        try:
            connection = self.secure.wrap_socket(request, server_side=True) if self.secure else request
        except OSError:
            return self._note(f"Rejected an HL7 connection from {address}: it needs TLS, and a trusted certificate.")
        charsets = (charset for sender, charset in (hl7.charsets or {}).items() if is_from(sender, address))
        if len(open_now := self._active_at.copy()) >= _MOST_CONNECTIONS:  # a sender may leave dead ones behind
            _hang_up(idlest := min(open_now, key=open_now.__getitem__))
            self._active_at.pop(idlest, None)
        try:
            with connection, suppress(OSError, EOFError):
                self._converse(connection, address, next(charsets, "UNICODE UTF-8"))
        finally:
            self._active_at.pop(connection, None)
        return None

    def handle_error(self, _request: Any, _client_address: Any) -> None:
        log.exception("An HL7 connection failed.")

    def _converse(self, connection: socket.socket, address: str, charset: str) -> None:
        frames = mllp.Frames(connection)
        while True:
            self._active_at[connection] = time.monotonic()
            frames.wait()
            deadline = time.monotonic() + _MESSAGE_SECONDS
            try:
                connection.sendall(mllp.framed(inbox.answer(self.site, frames.read(deadline), address, charset)))
            except mllp.TooLong as fault:
                connection.sendall(mllp.framed(inbox.refusal(self.site.settings, fault.beginning, address, _TOO_LONG)))
                frames.skip(deadline)

    def _note(self, what: str) -> None:
        """A looping sender must not fill the audit trail."""
        if time.monotonic() - self._recorded_at > _RECORD_SECONDS:
            self._recorded_at = time.monotonic()
            with suppress(DatabaseError):
                self.site.database.note(None, what)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)

"""Who may connect to a listener."""

import ipaddress
import socket
import time
from contextlib import suppress

ANY = "any"
_TRUSTED_SECONDS = 60
_resolved: dict[str, tuple[float, set[str]]] = {}  # by the host names in the configuration: when, and to what


def is_from(allowed: str, address: str) -> bool:
    """Whether that IP address is, or lies in, an address, a network or a host name."""
    address = address.removeprefix("::ffff:")  # an IPv4 caller, as a listener on `::` sees it
    try:
        return allowed == ANY or ipaddress.ip_address(address) in ipaddress.ip_network(allowed, strict=False)
    except ValueError:
        return _is_host(allowed, address)


def _is_host(name: str, address: str) -> bool:
    """While the name server is away, its last answer holds."""
    at, known = _resolved.get(name, (0.0, set()))
    if address not in known or time.monotonic() - at > _TRUSTED_SECONDS:
        with suppress(OSError, UnicodeError):
            known = {str(found[4][0]) for found in socket.getaddrinfo(name, None)}
        _resolved[name] = time.monotonic(), known
    return address in known

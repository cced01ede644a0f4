"""Who may connect to a listener."""

import ipaddress
import socket


def is_from(allowed: str, address: str) -> bool:
    """Whether that IP address is, or lies in, an address, a network or a host name."""
    try:
        return ipaddress.ip_address(address) in ipaddress.ip_network(allowed, strict=False)
    except ValueError:
        try:
            return address in {found[4][0] for found in socket.getaddrinfo(allowed, None)}
        except OSError:
            return False

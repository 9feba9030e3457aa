"""Parsing of HOST:PORT addresses, and creation of listening sockets."""

import socket
from typing import Any

from coclick.errors import CoclickError

# An address family, and a socket address in that family.
Address = tuple[socket.AddressFamily, Any]


def resolve_address(address: str) -> Address:
    """Resolve HOST:PORT. The host `*` means all IPv4 and IPv6 interfaces."""
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise CoclickError(f"cannot read the address {address!r}: write HOST:PORT")
    if host == "*":
        host = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
    candidates = socket.getaddrinfo(
        host.strip("[]") or "127.0.0.1", int(port), type=socket.SOCK_STREAM
    )
    # Prefer IPv4 for a name that resolves to both families, such as localhost.
    family, *_, socket_address = min(
        candidates, key=lambda candidate: candidate[0] != socket.AF_INET
    )
    return family, socket_address


def create_listener(address: Address) -> socket.socket:
    family, socket_address = address
    is_dual_stack = socket_address[0] == "::" and socket.has_dualstack_ipv6()
    return socket.create_server(socket_address, family=family, dualstack_ipv6=is_dual_stack)


def get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"

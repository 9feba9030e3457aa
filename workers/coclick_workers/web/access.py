"""Access control: loopback clients need no token, and all others a bearer token.

This module imports no web framework, so that it loads quickly.
"""

import hmac
import re
import socket
from collections.abc import Mapping
from ipaddress import ip_address

from coclick.errors import CoclickError
from coclick_workers.config.settings import Settings
from coclick_workers.runtime.addresses import create_listener, resolve_address

_HOST_HEADER_PATTERN = re.compile(r"(?:\[(.+)\]|([^:]+))(?::\d*)?")


def open_listener(settings: Settings, review: bool = False) -> socket.socket:
    """Validate the tokens and return a socket listening on `settings.listen`.

    Call this before any slow work, so that an invalid address fails immediately.
    """
    tokens = {"COCLICK_TOKEN": settings.token, "COCLICK_REVIEW_TOKEN": settings.review_token}
    for name, token in tokens.items():
        if token and not re.fullmatch(r"[!-~]+", token):
            raise CoclickError(f"{name} must be printable ASCII without spaces, to fit a header")
    # This applies on loopback too, where a token implies a proxy reachable from other machines.
    if review and settings.token and (settings.review_token or settings.token) == settings.token:
        raise CoclickError(
            "COCLICK_TOKEN is read-only: to accept verdicts,"
            " set COCLICK_REVIEW_TOKEN to another secret"
        )
    try:
        family, address = resolve_address(settings.listen)
        if not (settings.token or _is_loopback_address(str(address[0]))):
            raise CoclickError(
                f"{settings.listen} can be reached from other machines: set COCLICK_TOKEN,"
                " or listen on 127.0.0.1"
            )
        return create_listener((family, address))
    except (OSError, UnicodeError) as error:
        raise CoclickError(f"cannot listen on {settings.listen} ({error}): set --listen") from None


def is_loopback_host(host_header: str) -> bool:
    """Check the Host header against DNS rebinding: a rebound page still sends its own domain.

    >>> [is_loopback_host(host) for host in ("localhost:8400", "[::1]", "localhost.example")]
    [True, True, False]
    """
    match = _HOST_HEADER_PATTERN.fullmatch(host_header.lower())
    return bool(match and (match[2] == "localhost" or _is_loopback_address(match[1] or match[2])))


def is_cross_site_request(headers: Mapping[str, str]) -> bool:
    """Check Sec-Fetch-Site or Origin, which scripts cannot set. Only browsers send them.

    >>> is_cross_site_request({"host": "localhost:8400", "origin": "http://localhost:3000"})
    True
    """
    if fetch_site := headers.get("sec-fetch-site"):
        return fetch_site != "same-origin"
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def is_matching_token(candidate: str, token: str) -> bool:
    return hmac.compare_digest(candidate.encode(), token.encode())


def _is_loopback_address(address: str) -> bool:
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return False

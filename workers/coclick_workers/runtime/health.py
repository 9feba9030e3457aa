"""The HTTP endpoints of a worker process: /metrics, /healthz and /readyz."""

import errno
import socket
import threading
from collections.abc import Collection
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from coclick.errors import CoclickError
from coclick_workers.runtime.addresses import create_listener, resolve_address
from coclick_workers.runtime.loop import LoopHealth

DEFAULT_PORTS = range(9464, 9496)


def start_health_server(address: str | None, loops: Collection[LoopHealth]) -> ThreadingHTTPServer:
    """Serve the endpoints on a daemon thread, at `address` or the first free default port.

    /healthz passes while no loop is stuck, even during an outage. /readyz also requires that every
    loop's latest steps succeeded.
    """

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            is_live = not any(loop.is_stuck for loop in loops)
            is_ready = is_live and all(loop.is_ready for loop in loops)
            checks = {"/healthz": is_live, "/readyz": is_ready}
            status, body = 404, b"try /metrics, /healthz or /readyz\n"
            if (path := self.path.partition("?")[0]) == "/metrics":
                status, body = 200, generate_latest()
            elif path in checks:
                status, body = (200, b"ok\n") if checks[path] else (503, b"failing\n")
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            # A client that disconnects is not an error of the worker.
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    listener = _bind_first_free(
        [address] if address else [f"127.0.0.1:{port}" for port in DEFAULT_PORTS]
    )
    server = ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def _bind_first_free(addresses: list[str]) -> socket.socket:
    """Listen on the first of `addresses` that is not in use."""
    address, *fallbacks = addresses
    try:
        return create_listener(resolve_address(address))
    except (OSError, UnicodeError) as error:
        if fallbacks and getattr(error, "errno", None) == errno.EADDRINUSE:
            return _bind_first_free(fallbacks)
        raise CoclickError(f"cannot serve metrics on {address} ({error}): set --metrics") from None

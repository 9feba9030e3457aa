"""Runs the page and the API under uvicorn."""

import signal
import socket
import sys
import threading

import uvicorn

from coclick_workers.config.settings import Settings
from coclick_workers.runtime.addresses import get_listener_url
from coclick_workers.web.api import create_app
from coclick_workers.web.backend import Backend


def create_server(backend: Backend, settings: Settings) -> uvicorn.Server:
    # The access log is disabled because it would record search queries.
    config = uvicorn.Config(
        create_app(backend, settings.token, settings.review_token),
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=3,
    )
    return uvicorn.Server(config)


def run_server(
    backend: Backend,
    listener: socket.socket,
    settings: Settings,
    stop_event: threading.Event | None = None,
) -> None:
    """Serve on `listener` until SIGINT or SIGTERM, or until `stop_event` is set."""
    server = create_server(backend, settings)

    def exit_on_event(event: threading.Event) -> None:
        server.should_exit = event.wait()

    if stop_event:
        threading.Thread(target=exit_on_event, args=[stop_event], daemon=True).start()
    # uvicorn re-raises the signal after shutdown. Handle it so that the exit status is 0.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, server.handle_exit)
    with backend:
        print(f"serving on {get_listener_url(listener)}", file=sys.stderr)
        server.run([listener])

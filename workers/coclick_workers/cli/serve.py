"""`coclick serve` on a deployment, and `--serve` on the embedded pipeline."""

import logging
import os
import socket
import sys
import threading
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import click

from coclick_workers.cli.options import get_explicit_settings, with_settings
from coclick_workers.config.settings import Settings
from coclick_workers.runtime.tuning import lower_gc_threshold

if TYPE_CHECKING:
    from coclick.store.primitives import Store
    from coclick_workers.embedded import EmbeddedPipeline
    from coclick_workers.web.review.sink import VerdictSink

serve_flag = click.option(
    "--serve", is_flag=True, is_eager=True, help="Then serve the page and the API."
)


def open_listener(settings: Settings, review: bool) -> socket.socket:
    from coclick_workers.web import access

    return access.open_listener(settings, review)


def serve_embedded(
    pipeline: EmbeddedPipeline,
    listener: socket.socket,
    verdict_sink: VerdictSink | None,
    synthetic: bool = False,
) -> None:
    from coclick_workers.web import server
    from coclick_workers.web.backend import Backend

    backend = Backend(pipeline.settings, pipeline.log, pipeline.store, verdict_sink, synthetic)
    server.run_server(backend, listener, pipeline.settings)


@click.command()
@click.option("--review", is_flag=True, help="Let editors give verdicts, and send those to Kafka.")
@with_settings("tagging", "kafka", "redis", "web", log_level=logging.INFO)
def serve(settings: Settings, review: bool) -> None:
    """Serve the web page and the API.

    Both are read-only unless --review is given.
    """
    listener = open_listener(settings, review)

    from coclick.store.tables import layout
    from coclick_workers.admin.backfill import batching
    from coclick_workers.config.topics import Topics
    from coclick_workers.runtime.connections import open_log, open_store
    from coclick_workers.runtime.deployment import load_recorded_settings
    from coclick_workers.runtime.loop import LoopHealth, RetryPolicy
    from coclick_workers.runtime.state.settings_watcher import watch_tagging_settings
    from coclick_workers.web import server
    from coclick_workers.web.backend import Backend
    from coclick_workers.web.review.sink import VerdictSink

    lower_gc_threshold()
    # Verdicts use a separate connection, because request threads send them.
    with closing(open_log(settings)) as log, closing(open_log(settings)) as verdict_log:
        verdict_sink = (
            VerdictSink("kafka", partial(batching.send_events, verdict_log, Topics(settings)))
            if review
            else None
        )

        def create_backend() -> tuple[Backend, Store, bytes]:
            store = open_store(settings)
            revision = layout.read_tagging_revision(store)
            recorded = load_recorded_settings(settings, store, get_explicit_settings())
            return Backend(recorded, log, store, verdict_sink), store, revision

        retry_policy = RetryPolicy("serve", threading.Event(), LoopHealth())
        backend, store, revision = retry_policy.retry_until_available(create_backend)
        settings_changed = watch_tagging_settings(store, revision)
        server.run_server(backend, listener, settings, settings_changed)
    if settings_changed.is_set():
        # Everything that it holds depends on the settings, and a new process frees all of it.
        click.echo("serve: the workers' tagging settings have changed; restarting", err=True)
        os.execv(sys.executable, sys.orig_argv)

"""The commands that run workers on Kafka and Redis."""

import logging
from dataclasses import replace
from pkgutil import resolve_name

import click

from coclick_workers.cli.options import with_settings
from coclick_workers.config.settings import Settings
from coclick_workers.runtime.tuning import lower_gc_threshold

# Import paths rather than classes, so that a process imports only the workers that it runs.
_WORKER_CLASS_PATHS = {
    "ingest": "coclick_workers.ingest.worker:Ingest",
    "learn": "coclick_workers.learn.worker:Learn",
    "retag": "coclick_workers.retag.worker:Retag",
}


def _build_worker_command(name: str, help_text: str, *worker_names: str) -> click.Command:
    @click.command(name, help=help_text)
    @with_settings("input", "tagging", "kafka", "redis", "workers", log_level=logging.INFO)
    def run_command(settings: Settings) -> None:
        from coclick_workers.config.tagging import create_catalogue
        from coclick_workers.runtime.service import run_workers

        # Validate --language before it is recorded as the deployment's setting.
        # Ingest embeds no text, and an encoder can use more than a gigabyte of memory.
        create_catalogue(replace(settings, encoder="none") if name == "ingest" else settings)
        factories = {worker: resolve_name(_WORKER_CLASS_PATHS[worker]) for worker in worker_names}
        # An ingest-only process needs the throughput, and its memory use is flat regardless.
        if name != "ingest":
            lower_gc_threshold()
        run_workers(settings, factories)

    return run_command


ingest = _build_worker_command("ingest", "Count clicks and store the catalogue.", "ingest")
learn = _build_worker_command("learn", "Train on the clicks and tags, and publish models.", "learn")
retag = _build_worker_command("retag", "Retag changed videos and publish their results.", "retag")
run = _build_worker_command("run", "Run all three workers in one process.", *_WORKER_CLASS_PATHS)

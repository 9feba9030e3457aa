"""Imports and compiles what every worker needs. Leaves no thread, so it is safe to fork after."""

import gc
import os
from importlib import import_module
from itertools import islice

from coclick_workers import cli
from coclick_workers.runtime.tuning import tune_process


def _warm_up():
    tune_process()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    for name in ("coclick_workers.runtime.service", "tests.faults.failpoints"):
        import_module(name)
    pipeline = import_module("tests.support.pipeline").InMemoryPipeline(method="blend")
    rows = list(islice(import_module("tests.faults.input_streams").generate_rows(0), 1000))
    pipeline.send_videos(*(row for topic, row in rows if topic == "videos"))
    pipeline.send_clicks(*(row for topic, row in rows if topic == "clicks"))
    pipeline.train_and_retag()


def main():
    import_module("tests.faults.failpoints").install_failpoints()
    cli.main()


_warm_up()
gc.collect()
gc.freeze()

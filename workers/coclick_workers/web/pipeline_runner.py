"""Runs the embedded pipeline in the background on new verdicts and clicks, while serving."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from coclick.events.records import Event, Verdict
from coclick_workers.embedded import EmbeddedPipeline
from coclick_workers.web.review.sink import VerdictSink

# The cooldown between trainings is the longer of a minimum and a multiple of the last duration.
_MIN_COOLDOWN_SECONDS, _COOLDOWN_FACTOR = 60, 3


class PipelineRunner:
    """Runs `pipeline` on a daemon thread. No other thread may use its workers afterwards.

    One of `click_batches` is ingested per second.
    """

    def __init__(
        self, pipeline: EmbeddedPipeline, click_batches: Iterable[Sequence[Event]] = ()
    ) -> None:
        self._pipeline, self._event_queue = pipeline, SimpleQueue[Sequence[Event]]()
        threading.Thread(target=self._process_events, daemon=True).start()
        threading.Thread(target=self._enqueue_clicks, args=(click_batches,), daemon=True).start()

    def create_verdict_sink(
        self, write_to_file: Callable[[Sequence[Verdict]], None] | None = None
    ) -> VerdictSink:
        """Return a sink that calls `write_to_file`, if given, then queues verdicts for ingest."""

        def write_verdicts(verdicts: Sequence[Verdict]) -> None:
            if write_to_file:
                write_to_file(verdicts)
            self._event_queue.put(verdicts)

        return VerdictSink("file" if write_to_file else "memory", write_verdicts)

    def _enqueue_clicks(self, click_batches: Iterable[Sequence[Event]]) -> None:
        for batch in click_batches:
            time.sleep(1)
            self._event_queue.put(batch)

    def _process_events(self) -> None:
        """Ingest queued events, retag when the queue is empty, and retrain after each cooldown."""
        pipeline, needs_training = self._pipeline, False
        cooldown_deadline = time.monotonic() + _MIN_COOLDOWN_SECONDS
        while True:
            with suppress(Empty):
                pipeline.ingest_events(self._event_queue.get(timeout=1))
                needs_training = True
                if not self._event_queue.empty():
                    continue
                pipeline.drain_worker(pipeline.retagger)
            if needs_training and (start_time := time.monotonic()) > cooldown_deadline:
                pipeline.train_and_retag()
                needs_training = False
                now = time.monotonic()
                cooldown = max(_MIN_COOLDOWN_SECONDS, _COOLDOWN_FACTOR * (now - start_time))
                cooldown_deadline = now + cooldown

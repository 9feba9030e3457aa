"""Report a deployment's status, and wait for its workers to catch up."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from coclick.errors import CoclickError, UnavailableError
from coclick.messaging.messages import FlushRequest, FullRetagRequest, ModelRequest, encode_message
from coclick.messaging.protocol import Log, Message, Partition, list_partitions
from coclick.store.migrations.lifecycle import require_migrated_store
from coclick.store.primitives import Store
from coclick.store.tables import counts
from coclick.store.tables.manifests import ModelRegistry
from coclick.store.tables.progress import ShardOffsets
from coclick.store.tables.rules import Rules
from coclick_workers.admin.status.problems import find_deployment_problems
from coclick_workers.config.topics import Topics
from coclick_workers.runtime.logs import PROGRESS_BAR_OPTIONS


class StatusMonitor:
    """Reads a deployment's progress from the log and the store.

    The `wait_*` methods are generators that never sleep: each yields a description of the pending
    work until its condition holds. Drive them with `run_wait_steps`.
    """

    def __init__(self, topics: Topics, log: Log, store: Store) -> None:
        self._topics, self._log, self._store = topics, log, store

    def build_report(self) -> dict[str, Any]:
        """Return the JSON object that `coclick status --json` prints."""
        require_migrated_store(self._store)
        topics, pinned = self._topics, Rules.load(self._store).pinned
        manifest = ModelRegistry.read(self._store).get_active(pinned)
        topics_by_worker = {
            "ingest": topics.inputs,
            "learn": [topics.triplets],
            "retag": [topics.touched],
        }
        lags = {
            worker: self._compute_lag(worker, self._get_end_offsets(*names))
            for worker, names in topics_by_worker.items()
        }
        model = manifest and {
            "id": manifest.id,
            "pinned": manifest.id == pinned,
            "age_seconds": round(max(time.time() - manifest.saved, 0), 1),
            "heldout_accuracy": manifest.checkpoint.accuracy,
            "blend_precision": manifest.checkpoint.precision,
        }
        totals = counts.read_totals(self._store)._asdict()
        return {**totals, "lag": lags, "model": model, "problems": self.find_problems()}

    def find_problems(self) -> list[str]:
        return find_deployment_problems(self._topics, self._log, self._store)

    def _get_end_offsets(self, *topics: str) -> dict[Partition, int]:
        return self._log.get_end_offsets(list_partitions(self._log, *topics))

    def _compute_lag(self, worker: str, end_offsets: Mapping[Partition, int]) -> int:
        """Return the number of records before `end_offsets` that `worker` has not committed."""
        if worker == "ingest":
            shard_offsets = ShardOffsets(self._store)
            committed = {
                partition: shard_offsets.get_resume_offset(partition) for partition in end_offsets
            }
        else:
            committed = self._log.get_committed_offsets(self._topics.get_group_id(worker))
        start_offsets = self._log.get_start_offsets(end_offsets)
        # For ingest, records deleted by retention count as lag, unless it never had an offset.
        resume_offsets = {
            partition: offset
            for partition, offset in committed.items()
            if offset >= 0 and worker == "ingest"
        }
        return sum(
            max(
                end
                - resume_offsets.get(
                    partition, max(committed.get(partition, 0), start_offsets[partition])
                ),
                0,
            )
            for partition, end in end_offsets.items()
        )

    def _wait_for_offsets(self, worker: str, end_offsets: Mapping[Partition, int]) -> Iterator[str]:
        while lag := self._compute_lag(worker, end_offsets):
            yield f"{worker} has {lag:,} records left"

    def _send_request_and_wait(
        self, worker: str, topic: str, request: ModelRequest | FlushRequest | FullRetagRequest
    ) -> Iterator[str]:
        """Send `request` to every partition of `topic`, and wait until `worker` commits it."""
        partitions = list_partitions(self._log, topic)
        offsets = self._log.send(
            [Message(topic, encode_message(request), None, n) for _, n in partitions]
        )
        end_offsets = {
            partition: offset + 1 for partition, offset in zip(partitions, offsets, strict=True)
        }
        descriptions = {
            ModelRequest: "learn has not finished its model",
            FullRetagRequest: "retag has not finished its full retag",
        }
        for lag_description in self._wait_for_offsets(worker, end_offsets):
            yield descriptions.get(type(request), lag_description)

    def _wait_until_ingested(self) -> Iterator[str]:
        require_migrated_store(self._store)
        yield from self._wait_for_offsets("ingest", self._get_end_offsets(*self._topics.inputs))
        yield from self._wait_for_offsets("ingest", self._get_end_offsets(self._topics.joined))

    def wait_until_published(self) -> Iterator[str]:
        """Wait until the results of all input received so far are published."""
        yield from self._wait_until_ingested()
        # The second flush covers the neighbour invalidations that the first one produced.
        for _ in range(2):
            yield from self._send_request_and_wait("retag", self._topics.touched, FlushRequest())

    def wait_until_converged(self) -> Iterator[str]:
        """Wait for ingestion, the end of training, publication and an exact full retag."""
        yield from self._wait_until_ingested()
        yield from self._send_request_and_wait("learn", self._topics.triplets, ModelRequest())
        yield from self.wait_until_published()
        yield from self.wait_for_full_retag()

    def wait_for_full_retag(self) -> Iterator[str]:
        """Request an exact full retag, and wait until it completes."""
        # All replicas must store their neighbour rows before any replica reads them.
        yield from self._send_request_and_wait(
            "retag", self._topics.touched, FullRetagRequest(rows=True, tags=False)
        )
        yield from self._send_request_and_wait(
            "retag", self._topics.touched, FullRetagRequest(rows=False, tags=True)
        )


def run_wait_steps(
    create_steps: Callable[[], Iterator[str]],
    timeout: float | None,
    find_problems: Callable[[], list[str]],
) -> None:
    """Poll the generator from `create_steps` until it ends, restarting it after an outage.

    After `timeout` seconds, raise `CoclickError` with the pending work and `find_problems()`.
    """
    start_time, steps = time.monotonic(), create_steps()
    with tqdm(bar_format="{desc} {elapsed}", **PROGRESS_BAR_OPTIONS) as bar:
        while True:
            try:
                if (pending := next(steps, None)) is None:
                    return
            except UnavailableError as error:
                pending, steps = str(error), create_steps()
            if timeout is not None and time.monotonic() - start_time >= timeout:
                reasons = [pending]
                with suppress(UnavailableError):
                    reasons += find_problems()
                raise CoclickError(f"after {timeout:g} seconds, {'; '.join(reasons)}")
            bar.set_description_str(pending.partition(": ")[0], refresh=False)
            bar.update()
            time.sleep(0.1)

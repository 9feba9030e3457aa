"""Detect input problems that prevent learning, from a sample of the store."""

import logging
from collections.abc import Mapping
from itertools import islice

import numpy as np

from coclick.arrays.types import Keys
from coclick.events.records import DAY_MS, get_time_ms
from coclick.formats import diagnosis
from coclick.store.primitives import SHARD_COUNT, Store, fetch_values, fields_to_keys, scan_pages
from coclick.store.tables import joins
from coclick.store.tables.edges import BY_VIDEO, StoredGraph
from coclick.store.tables.videos import RECORDS, StoredVideo, read_entries
from coclick_workers.runtime import metrics
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.loop import IntervalTimer

logger = logging.getLogger(__name__)

# Keys are hashes, so a table's first keys are an unbiased sample.
_SAMPLE_SIZE = 5000
_CHECK_INTERVAL_SECONDS = 60
# An intended removal of tags stops being reported this long after the videos' last edit.
_TAG_REMOVAL_WINDOW_MS = 7 * DAY_MS


def find_input_problems(store: Store, has_concepts: bool) -> dict[str, str]:
    """Return a message with a suggested remedy for each input problem, by problem name."""
    entries = read_entries(store, _sample_keys(store, RECORDS).tolist())
    videos = [entry.video for entry in entries if not entry.video.deleted]
    untagged_keys = [e.key for e in entries if not (e.video.deleted or e.video.tags)]
    untagged = map(
        StoredVideo.unpack, fetch_values(store, RECORDS, np.array(untagged_keys, np.int64))
    )
    min_edit_time = get_time_ms() - _TAG_REMOVAL_WINDOW_MS
    # A video's degree (its number of queries and sessions) approximates its click count.
    clicked_keys = _sample_keys(store, BY_VIDEO.degree_table)
    degrees = StoredGraph(store).read_degrees(clicked_keys)
    records = fetch_values(store, RECORDS, clicked_keys)
    pending_query_ids = _sample_keys(store, joins.PENDING_CLICKS.table)
    counts = diagnosis.InputCounts(
        videos=len(videos),
        tagged_videos=sum(bool(video.tags) for video in videos),
        clicks=int(degrees.sum()),
        matched_clicks=int(degrees[list(map(bool, records))].sum()),
        query_ids=len(pending_query_ids),
        joined_query_ids=sum(map(bool, fetch_values(store, joins.SEARCHES, pending_query_ids))),
        stripped_videos=sum(
            bool(stored.first_given) and stored.edits[-1].record_time > min_edit_time
            for stored in untagged
        ),
    )
    problems = diagnosis.find_problems(counts, has_concepts)
    return {name: f"{problem}: {diagnosis.REMEDIES[name]}" for name, problem in problems.items()}


class InputMonitor:
    """Periodically reports input problems in the log, in `status` and as a metric."""

    def __init__(self, deployment: Deployment, worker: str) -> None:
        self._deployment, self._worker = deployment, worker
        self._timer = IntervalTimer(_CHECK_INTERVAL_SECONDS)
        # Skip the first check: at startup, part of the input may not have arrived yet.
        self._timer.is_due()
        self.report_problems({})

    def step(self) -> None:
        if self._timer.is_due():
            deployment = self._deployment
            self.report_problems(
                find_input_problems(deployment.store, bool(deployment.settings.concepts))
            )

    def report_problems(self, problems: Mapping[str, str]) -> None:
        reported = self._deployment.problems
        for name in diagnosis.REMEDIES:
            metrics.INPUT_PROBLEM.labels(self._worker, name).set(name in problems)
            if name not in problems:
                reported.pop(name, None)
            elif reported.get(name) != problems[name]:
                logger.warning("%s: %s", self._worker, problems[name])
                reported[name] = problems[name]


def _sample_keys(store: Store, table: str) -> Keys:
    fields = (
        key
        for shard in range(SHARD_COUNT)
        for page in scan_pages(store, shard, table)
        for key in page
    )
    return fields_to_keys(list(islice(fields, _SAMPLE_SIZE)))

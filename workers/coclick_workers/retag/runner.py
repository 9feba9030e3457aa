"""Execution of a retag job: recompute the neighbour rows, rank the tags, publish."""

import time

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Keys, Slots
from coclick.messaging import messages
from coclick.messaging.messages import InvalidationCause
from coclick.messaging.protocol import Message
from coclick.store.retention.garbage_collection import purge_freed_videos
from coclick.store.tables.rows import NeighbourRowTable
from coclick.tagging.tagger import Tagger
from coclick_workers.retag.block_tracker import BlockTracker
from coclick_workers.retag.change_tracker import ChangeTracker, RetagReasons
from coclick_workers.retag.histories import restore_histories
from coclick_workers.retag.jobs import Job
from coclick_workers.retag.published import PublishedResults
from coclick_workers.retag.publisher import publish_results
from coclick_workers.runtime import metrics
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.state.live_tagger import LiveTagger
from coclick_workers.runtime.state.replay_gate import ReplayGate


class JobRunner:
    """Runs jobs, and holds the state that outlives a rebalance."""

    def __init__(self, deployment: Deployment, live_tagger: LiveTagger) -> None:
        self._deployment, self._live_tagger = deployment, live_tagger
        self._row_table = NeighbourRowTable(deployment.store)
        self.gate = ReplayGate(deployment, "retag")
        self.block_tracker = BlockTracker(live_tagger)

    def run_job(
        self, job: Job, tagger: Tagger, published: PublishedResults, tracker: ChangeTracker
    ) -> bool:
        """Run `job`. Return False, without publishing, if the store was rolled back during it."""
        catalogue = self._live_tagger.catalogue
        slots = catalogue.slots.find(job.video_keys)
        reasons = job.reasons and RetagReasons(*(column[slots >= 0] for column in job.reasons))
        slots = slots[slots >= 0]
        keys = catalogue.keys[slots]
        histories = self._load_histories(published, keys)
        with self._live_tagger.graph.cache_rows():
            if job.update_rows:
                self._update_neighbour_rows(tagger, slots, reasons, tracker)
            if not job.update_tags:
                return True
            live_rankings = iter(tagger.rank_tags(slots[catalogue.live[slots]]))
        rankings = [next(live_rankings) if is_live else None for is_live in catalogue.live[slots]]
        if not self.gate.get_offsets_if_caught_up():
            return False
        publish_results(self._deployment, published, tagger, slots, rankings, histories, job.exact)
        purge_freed_videos(self._deployment.store, keys[~catalogue.live[slots]])
        catalogue.free_deleted_text(slots)
        self.block_tracker.record_rankings(keys, rankings)
        for timestamp_ms in reasons.input_timestamps.tolist() if reasons else ():
            if timestamp_ms:
                metrics.RESULT_DELAY.observe(max(time.time() - timestamp_ms / 1000, 0))
        return True

    def _load_histories(self, published: PublishedResults, keys: Keys) -> list[bytes]:
        """Return the stored suggestion histories of `keys`, after restoring any lost ones."""
        backups = published.records.get_histories(keys)
        while (histories := restore_histories(self._deployment.store, keys, backups)) is None:
            self._live_tagger.replica.catch_up()
        return histories

    def _update_neighbour_rows(
        self, tagger: Tagger, slots: Slots, reasons: RetagReasons | None, tracker: ChangeTracker
    ) -> None:
        """Recompute and store the rows of `slots`. With `reasons`, invalidate their neighbours."""
        neighbours, keys = tagger.neighbours, tagger.catalogue.keys[slots]
        click_weights = self._live_tagger.graph.read_click_weights(keys)
        new_rows = neighbours.compute_rows(slots)
        if reasons:
            self._deployment.log.send(
                self._build_neighbour_invalidations(tagger, slots, new_rows, reasons, tracker)
            )
        packed_rows = zip(neighbours.pack_rows(new_rows), tagger.catalogue.live[slots], strict=True)
        values = [row if is_live else b"" for row, is_live in packed_rows]
        self._row_table.write(neighbours.similarity, keys, values)
        tracker.set_baseline(keys, click_weights, sparse.sum_rows(new_rows))

    def _build_neighbour_invalidations(
        self,
        tagger: Tagger,
        slots: Slots,
        new_rows: Matrix,
        reasons: RetagReasons,
        tracker: ChangeTracker,
    ) -> list[Message]:
        """Invalidate all neighbours of edited videos, and changed neighbours of clicked videos."""
        keys, invalidations = tagger.catalogue.keys, list[Message]()
        topic = self._deployment.topics.touched
        partition_count = self._deployment.tag_partition_count

        def filter_outdated(neighbours: Matrix, rows: Array) -> Matrix:
            ticks = reasons.invalidation_ticks[rows][offsets_to_row_indices(neighbours.indptr)]
            mask = tracker.needs_invalidation(keys[neighbours.indices], ticks)
            return sparse.filter_entries(neighbours, mask)

        if len(rows := np.flatnonzero(reasons.causes == InvalidationCause.EDITED)):
            old_rows = tagger.neighbours.load_rows(slots[rows])
            matrices = (new_rows[rows], old_rows, *tagger.find_text_neighbours(slots[rows]))
            outdated_slots = np.concatenate([filter_outdated(m, rows).indices for m in matrices])
            invalidations += messages.build_invalidation_messages(
                topic, partition_count, InvalidationCause.NEIGHBOUR_EDITED, keys[outdated_slots]
            )
        if len(rows := np.flatnonzero(reasons.causes == InvalidationCause.CLICKED)):
            old_rows = tagger.neighbours.load_rows(slots[rows])
            has_baseline = ~reasons.lacks_baseline[rows][offsets_to_row_indices(old_rows.indptr)]
            old_rows = sparse.filter_entries(old_rows, has_baseline)
            deltas = sparse.weighted_sum((1, new_rows[rows]), (-1, old_rows))
            deltas = filter_outdated(sparse.filter_entries(deltas, deltas.data != 0), rows)
            invalidations += messages.build_neighbour_invalidation_messages(
                topic, partition_count, keys[deltas.indices], np.abs(deltas.data)
            )
        return invalidations

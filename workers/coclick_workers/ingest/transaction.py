"""Conversion of a decoded batch into one store transaction per shard."""

from dataclasses import replace

import numpy as np

from coclick.arrays.keys import is_in_set, sort_unique
from coclick.arrays.types import Array, Keys
from coclick.events.identity import hash_video_id
from coclick.events.records import DAY_MS
from coclick.store.entries import HALF_DAY_MS, MAX_HALF_DAY
from coclick.store.primitives import Store
from coclick.store.tables import click_metadata, counts, edges, joins, verdicts, videos
from coclick.store.tables.progress import ShardOffsets
from coclick.store.tables.rules import Rules
from coclick_workers.ingest.decoded_batch import DecodedBatch
from coclick_workers.ingest.deduplication import DeduplicationFilter
from coclick_workers.ingest.key_cache import RegisteredVideoCache


class BatchTransaction:
    """The `writes` for one batch, and the counts of what they contain.

    Each shard gets only the events it has not applied, so shards at different offsets converge.
    """

    def __init__(
        self,
        batch: DecodedBatch,
        store: Store,
        shard_offsets: ShardOffsets,
        rules: Rules,
        registered_videos: RegisteredVideoCache,
    ) -> None:
        self.writes = shard_offsets.begin_batch(batch.end_offsets)
        self._batch, self._rules, self._rows = batch, rules, batch.get_click_rows()
        self._filter = DeduplicationFilter(batch, store, shard_offsets, self.writes)
        self._all_clicks = _to_click_columns(self._rows)
        self._is_allowed = ~self._compute_erased_mask()
        self._is_new_by_video = self._filter.get_new_click_mask(self._rows, self._all_clicks.videos)

        self.accepted_click_count = self._add_click_totals()
        self.registered_video_keys = self._register_videos(registered_videos)
        # Includes clicks applied earlier: a replay must resend their invalidations and triplets.
        self.clicks = self._merge_edges()
        self.query_ids = self._put_join_inputs()
        self._put_click_metadata()
        self.outdated_edit_count = self._put_videos(store)
        self._put_verdicts(store)
        is_new = self._filter.is_new_record
        self.new_rejects = [reject for index, reject in batch.rejects if is_new(index)]
        self.skipped_count = sum(map(is_new, batch.skipped_indices))
        counts.increment_total(self.writes, 0, "rejected", len(self.new_rejects))
        counts.increment_total(self.writes, 0, "passed_over", self.skipped_count)

    def _compute_erased_mask(self) -> Array:
        """Return a mask of the clicks whose context or visitor matches an erasure rule."""
        rules, clicks = self._rules, self._all_clicks
        is_erased = is_in_set(clicks.contexts, rules.erased_contexts)
        if rules.erased_variants:
            queries = self._batch.queries.items()
            erased_keys = {key for key, text in queries if rules.is_erased(key, text)}
            is_erased |= is_in_set(clicks.contexts, erased_keys)
        return is_erased | is_in_set(clicks.visitors, rules.erased_visitors)

    def _add_click_totals(self) -> int:
        """Add the new clicks to the totals. Return the number of click rows added."""
        clicks = self._all_clicks
        mask = self._is_new_by_video & (clicks.counts > 0)
        times, timestamps = self._rows["time"][mask], self._rows["record_timestamp"][mask]
        # A future-dated click must not advance the retention clock, or an old log would expire.
        is_future = (timestamps > 0) & (times > timestamps + DAY_MS)
        days = np.where(is_future, 0, clicks.half_days[mask] // 2)
        counts.add_clicks(self.writes, clicks.videos[mask], clicks.counts[mask], days)
        return len(days)

    def _register_videos(self, cache: RegisteredVideoCache) -> Keys:
        """Store the ids of the clicked videos that are not in `cache`. Return their keys."""
        clicks, video_ids = self._all_clicks, self._batch.video_ids
        clicked_keys = clicks.videos[self._is_new_by_video & self._is_allowed & (clicks.counts > 0)]
        new_keys = sort_unique(clicked_keys[cache.is_missing(clicked_keys)])
        videos.put_video_ids(self.writes, {key: video_ids[key] for key in new_keys.tolist()})
        return new_keys

    def _merge_edges(self) -> edges.ClickColumns:
        """Merge new clicks into both edge tables. Return all allowed clicks with a context."""
        clicks = self._all_clicks
        is_edge = self._is_allowed & (clicks.contexts > 0)
        new = clicks.select_rows(is_edge & self._is_new_by_video)
        edges.merge_clicks(self.writes, edges.BY_VIDEO, new.videos, new.contexts, new)
        is_new_by_context = self._filter.get_new_click_mask(self._rows, clicks.contexts)
        new = clicks.select_rows(is_edge & is_new_by_context)
        edges.merge_clicks(self.writes, edges.BY_CONTEXT, new.contexts, new.videos, new)
        edges.put_query_texts(self.writes, self._batch.queries, new.contexts)
        return clicks.select_rows(is_edge)

    def _put_join_inputs(self) -> Keys:
        """Store the searches and the clicks that refer to one. Return the query ids of both."""
        query_ids = self._rows["query_id"]
        is_pending = self._is_allowed & (query_ids > 0)
        if is_pending.any():
            half_days = _to_half_days(self._rows["record_timestamp"])
            clicks = replace(self._all_clicks, contexts=query_ids, half_days=half_days)
            is_new = self._filter.get_new_click_mask(self._rows, query_ids)
            new = clicks.select_rows(is_pending & is_new)
            edges.merge_clicks(self.writes, joins.PENDING_CLICKS, new.contexts, new.videos, new)
            unlinked = clicks.select_rows(is_pending & (self._all_clicks.contexts == 0))
            joins.put_pending_videos(self.writes, unlinked.videos, unlinked.half_days // 2)
        searches = [
            (query_id, search, day)
            for query_id, search, day in self._batch.searches
            if not self._rules.is_erased(search.context, search.text)
        ]
        joins.put_queries(self.writes, searches)
        search_ids = np.array([query_id for query_id, _, _ in searches], np.int64)
        return sort_unique(query_ids[is_pending], search_ids)

    def _put_click_metadata(self) -> None:
        """Store each metadata value with the (context, visitor) of the clicks that carried it."""
        if not self._batch.click_metadata:
            return
        clicks, mask = self._all_clicks, (self._is_allowed & self._is_new_by_video).tolist()
        sources = list(zip(clicks.contexts.tolist(), clicks.visitors.tolist(), strict=True))
        provenance = {
            metadata: new_sources
            for metadata, rows in self._batch.click_metadata.items()
            if (new_sources := [sources[row] for row in rows if mask[row]])
        }
        click_metadata.put_metadata(self.writes, provenance)

    def _put_videos(self, store: Store) -> int:
        """Store the new catalogue edits. Return the number that were outdated."""
        new_edits = (
            edit
            for record_index, edit in self._batch.edits
            if self._filter.is_new_record(record_index, hash_video_id(edit.video.video))
        )
        return videos.put_videos(self.writes, store, new_edits)

    def _put_verdicts(self, store: Store) -> None:
        new_verdicts = (
            received
            for record_index, received in self._batch.verdicts
            if self._filter.is_new_record(record_index, hash_video_id(received.verdict.video))
        )
        verdicts.put_verdicts(self.writes, store, new_verdicts)


def _to_click_columns(rows: Array) -> edges.ClickColumns:
    # Cap the time at the record timestamp, or a future-dated click would never be pruned.
    timestamps = rows["record_timestamp"]
    times = np.where(timestamps > 0, np.minimum(rows["time"], timestamps), rows["time"])
    columns = (rows[name].copy() for name in ("context", "video", "visitor", "count"))
    contexts, video_keys, visitors, weights = columns
    half_days = _to_half_days(times)
    return edges.ClickColumns(contexts, video_keys, visitors, weights, half_days, rows["span"])


def _to_half_days(times_ms: Array) -> Array:
    return np.asarray(np.clip(times_ms // HALF_DAY_MS, 0, MAX_HALF_DAY))

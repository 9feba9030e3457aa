"""Columnar in-memory storage of each video's last record on the tags topic."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from coclick.arrays.keys import factorize_ids, sort_unique
from coclick.arrays.mapped import Remap, Remappable
from coclick.arrays.ragged import (
    RaggedArray,
    ensure_capacity,
    lengths_to_offsets,
    offsets_to_row_indices,
)
from coclick.arrays.slots import SlotTable
from coclick.arrays.strings import BytesColumn, StringListColumn
from coclick.arrays.types import Array, Keys
from coclick.events.records import Tag
from coclick.tagging.hysteresis import ResultSummary

# A published score has four decimal places. It is packed as an integer above `_FLAG_BITS` flags.
_SCORE_SCALE = 10_000
_CALIBRATED, _GIVEN, _ACCEPTED = 1, 2, 4
_FLAG_BITS = 3
_SCAN_CHUNK_SIZE = 20_000


class LastRecord(NamedTuple):
    offset: int
    history: bytes
    is_tombstone: bool
    # None for a tombstone, and for a record that is not a coclick result.
    result: ResultSummary | None
    is_hidden: bool = False


NEVER_PUBLISHED = LastRecord(-1, b"", False, None)


class _RecordKind(IntEnum):
    FOREIGN = 0
    TOMBSTONE = 1
    RESULT = 2
    HIDDEN_RESULT = 3


class LastRecords(Remappable):
    """A mapping from video key to `LastRecord`. The `iter_*` methods scan it in chunks."""

    def __init__(self) -> None:
        self._index = SlotTable()
        self._offsets: Array = np.zeros(0, np.int64)
        self._kinds: Array = np.zeros(0, np.int8)
        self._histories, self._spellings = BytesColumn(), StringListColumn()
        self._packed_scores, self._terms = RaggedArray(np.int32), RaggedArray(np.int64)
        # The number of videos with a result, and the number of those with at least one tag.
        self.result_count = self.tagged_count = 0

    def remap_arrays(self, remap: Remap) -> None:
        self._offsets, self._kinds = remap(self._offsets), remap(self._kinds)

    def get_offsets(self, video_keys: Keys) -> Array:
        """Return the offset of each video's last record, or -1 if it has none."""
        indices, offsets = self._index.find(video_keys), np.full(len(video_keys), -1)
        offsets[indices >= 0] = self._offsets[indices[indices >= 0]]
        return offsets

    def get(self, video_keys: Keys) -> list[LastRecord]:
        indices = self._index.find(video_keys).tolist()
        return [self._get_record(index) if index >= 0 else NEVER_PUBLISHED for index in indices]

    def get_histories(self, video_keys: Keys) -> list[bytes]:
        indices = self._index.find(video_keys).tolist()
        return [self._histories[index] if index >= 0 else b"" for index in indices]

    def _get_record(self, index: int) -> LastRecord:
        kind, result = int(self._kinds[index]), None
        if kind >= _RecordKind.RESULT:
            tags = list(map(_unpack_tag, self._spellings[index], self._packed_scores[index]))
            result = ResultSummary(tags, self._terms[index])
        offset = int(self._offsets[index])
        is_tombstone, is_hidden = kind == _RecordKind.TOMBSTONE, kind == _RecordKind.HIDDEN_RESULT
        return LastRecord(offset, self._histories[index], is_tombstone, result, is_hidden)

    def put(self, records: Mapping[int, LastRecord]) -> None:
        previous_count, indices = len(self._index), self._index.add(list(records))
        self._offsets = ensure_capacity(self._offsets, len(self._index))
        self._kinds = ensure_capacity(self._kinds, len(self._index))
        self._update_counts(indices[indices < previous_count], -1)
        self._offsets[indices] = [record.offset for record in records.values()]
        self._kinds[indices] = list(map(_get_record_kind, records.values()))
        self._histories.put(indices, [record.history for record in records.values()])
        results = [record.result or ResultSummary([], []) for record in records.values()]
        self._spellings.put(indices, [[tag.tag for tag in result.tags] for result in results])
        row_offsets = lengths_to_offsets([len(result.tags) for result in results])
        packed_scores = _pack_scores([tag for result in results for tag in result.tags])
        self._packed_scores.put_packed(indices, row_offsets, packed_scores)
        self._terms.put(indices, [result.search_terms for result in results])
        self._update_counts(indices, +1)

    def _update_counts(self, indices: Array, sign: int) -> None:
        self.result_count += sign * int((self._kinds[indices] >= _RecordKind.RESULT).sum())
        self.tagged_count += sign * int((self._packed_scores.lengths[indices] > 0).sum())

    def _iter_index_chunks(self) -> Iterator[Array]:
        for start in range(0, count := len(self._index), _SCAN_CHUNK_SIZE):
            yield np.arange(start, min(start + _SCAN_CHUNK_SIZE, count))

    def count_videos_by_tag(self) -> Counter[str]:
        """Return the number of results that list each tag spelling."""
        counts = np.zeros(len(self._spellings.values), np.int64)
        for indices in self._iter_index_chunks():
            np.add.at(counts, self._spellings.codes.gather(indices)[1], 1)
        return Counter(dict(zip(self._spellings.values, counts.tolist(), strict=True)))

    def iter_histories(self) -> Iterator[tuple[Keys, list[bytes]]]:
        """Yield the keys and the histories of the videos with a non-empty history."""
        for indices in self._iter_index_chunks():
            histories = self._histories.gather(indices)
            mask = list(map(bool, histories))
            yield self._index.keys[indices[mask]], list(compress(histories, mask))

    def iter_videos_with_tag(
        self, predicate: Callable[[str], bool], include_given: bool
    ) -> Iterator[Keys]:
        """Yield the keys of the videos that list a tag whose spelling satisfies `predicate`."""
        is_match = cache(lambda code: predicate(self._spellings.values[code]))
        for indices in self._iter_index_chunks():
            row_offsets, codes = self._spellings.codes.gather(indices)
            unique_codes, inverse = factorize_ids(codes)
            mask = np.fromiter(map(is_match, unique_codes.tolist()), bool)[inverse]
            mask &= include_given | (self._packed_scores.gather(indices)[1] & _GIVEN == 0)
            yield self._select_keys(indices, row_offsets, mask)

    def iter_videos_with_term(self, compute_mask: Callable[[Keys], Array]) -> Iterator[Keys]:
        """Yield the keys of the videos that list a search term selected by `compute_mask`."""
        for indices in self._iter_index_chunks():
            row_offsets, terms = self._terms.gather(indices)
            unique_terms, inverse = np.unique(terms, return_inverse=True)
            yield self._select_keys(indices, row_offsets, compute_mask(unique_terms)[inverse])

    def _select_keys(self, indices: Array, row_offsets: Array, entry_mask: Array) -> Keys:
        """Return the keys of the `indices` whose ragged row has an entry in `entry_mask`."""
        rows = sort_unique(offsets_to_row_indices(row_offsets)[entry_mask])
        return self._index.keys[indices[rows]]


def _get_record_kind(record: LastRecord) -> int:
    if not record.result:
        return _RecordKind(record.is_tombstone)
    return _RecordKind.HIDDEN_RESULT if record.is_hidden else _RecordKind.RESULT


def _pack_scores(tags: list[Tag]) -> Array:
    flags = [
        (tag.confidence is not None) * _CALIBRATED | tag.given * _GIVEN | tag.accepted * _ACCEPTED
        for tag in tags
    ]
    # A foreign record may have any score. After clipping it must still be outside [0, 1].
    scores = np.nan_to_num(np.array([tag.score for tag in tags]), nan=-1).clip(-1, 2)
    return np.asarray(np.rint(scores * _SCORE_SCALE) * 2**_FLAG_BITS + flags, np.int32)


def _unpack_tag(spelling: str, packed: int) -> Tag:
    score = (packed >> _FLAG_BITS) / _SCORE_SCALE
    confidence = score if packed & _CALIBRATED else None
    return Tag(spelling, score, confidence, bool(packed & _GIVEN), bool(packed & _ACCEPTED))

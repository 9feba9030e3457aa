"""An in-memory SQLite index of the published results, by video, tag and time."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from coclick.catalogue.videos import Catalogue
from coclick.events.records import Result, Tag

_SCHEMA = """
    CREATE TABLE results (video INTEGER PRIMARY KEY, time, position, visible);
    CREATE INDEX by_time ON results (time, position) WHERE visible;
    CREATE TABLE published_tags (
        video, tag, given, score, calibrated, visible, PRIMARY KEY (video, tag)
    ) WITHOUT ROWID;
    CREATE INDEX by_tag ON published_tags (tag, given, score DESC, calibrated) WHERE visible;
"""
# Scores have four decimals, so they are stored as integers at a quarter of a float's size.
_SCORE_SCALE = 10_000


class IndexedRecord(NamedTuple):
    """One record of the tags topic."""

    # None for a tombstone.
    result: Result | None
    timestamp: int
    offset: int


class PublishedTag(NamedTuple):
    """One tag on one video, as last published."""

    slot: int
    tag: int
    given: bool
    score: float
    confidence: float | None


class ResultIndex:
    """Searches exclude hidden and deleted videos. Not thread-safe."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._get_tag_id = lru_cache(2**16)(catalogue.vocabulary.add)
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.executescript(_SCHEMA)
        # The number of visible videos per (tag, given).
        self.video_counts: Counter[tuple[int, bool]] = Counter()

    def update_visibility(self, slots: Iterable[int]) -> None:
        catalogue = self._catalogue
        with self._database as database:
            for slot in slots:
                visible, key = bool(catalogue.visible[slot]), int(catalogue.keys[slot])
                database.execute("UPDATE results SET visible = ? WHERE video = ?", (visible, key))
                self._insert_rows(key, self._pop_rows(key), visible)

    def update_results(self, records_by_key: Mapping[int, IndexedRecord]) -> None:
        """Replace the indexed result of each video key, or delete it for a tombstone."""
        slots = self._catalogue.slots.find(list(records_by_key)).tolist()
        with self._database as database:
            for slot, (key, (result, *position)) in zip(slots, records_by_key.items(), strict=True):
                self._pop_rows(key)
                if result is None:
                    database.execute("DELETE FROM results WHERE video = ?", (key,))
                    continue
                visible = slot >= 0 and bool(self._catalogue.visible[slot])
                database.execute(
                    "REPLACE INTO results VALUES (?, ?, ?, ?)", (key, *position, visible)
                )
                rows = {row[0]: row for row in map(self._encode_tag, result.tags)}
                self._insert_rows(key, rows.values(), visible)

    def _encode_tag(self, tag: Tag) -> tuple[int, ...]:
        calibrated = tag.confidence is not None
        return self._get_tag_id(tag.tag), tag.given, round(tag.score * _SCORE_SCALE), calibrated

    def _pop_rows(self, key: int) -> list[tuple[int, ...]]:
        """Delete the video's tag rows and return them without the `visible` column."""
        query = "SELECT tag, given, score, calibrated, visible FROM published_tags WHERE video = ?"
        if rows := self._database.execute(query, (key,)).fetchall():
            self._database.execute("DELETE FROM published_tags WHERE video = ?", (key,))
            self.video_counts.subtract(row[:2] for row in rows if row[-1])
        return [row[:-1] for row in rows]

    def _insert_rows(self, key: int, rows: Iterable[tuple[int, ...]], visible: bool) -> None:
        if full_rows := [(key, *row, visible) for row in rows]:
            self._database.executemany(
                "INSERT INTO published_tags VALUES (?, ?, ?, ?, ?, ?)", full_rows
            )
            self.video_counts.update((row[1], bool(row[2])) for row in full_rows if visible)

    def get_recent_slots(self, limit: int) -> list[int]:
        """Return the slots of the limit recently published results, across all partitions."""
        query = "SELECT video FROM results WHERE visible ORDER BY time DESC, position DESC LIMIT ?"
        keys = [key for (key,) in self._database.execute(query, (limit,))]
        return list(map(int, self._catalogue.slots.find(keys)))

    def find_by_tag(self, tag: int, given: bool, limit: int, offset: int = 0) -> list[PublishedTag]:
        """Return a page of the rows for `tag` on visible videos, highest score first."""
        clause = "tag = ? AND given = ? AND visible ORDER BY score DESC LIMIT ? OFFSET ?"
        return self._select_rows(clause, tag, given, limit, offset)

    def get_video_tags(self, slot: int) -> list[PublishedTag]:
        return self._select_rows("video = ? ORDER BY score DESC", int(self._catalogue.keys[slot]))

    def _select_rows(self, clause: str, *parameters: int) -> list[PublishedTag]:
        query = f"SELECT video, tag, given, score, calibrated FROM published_tags WHERE {clause}"
        rows = self._database.execute(query, parameters).fetchall()
        slots = self._catalogue.slots.find([row[0] for row in rows]).tolist()
        return [
            PublishedTag(
                slot,
                tag,
                bool(given),
                score / _SCORE_SCALE,
                score / _SCORE_SCALE if calibrated else None,
            )
            for slot, (_, tag, given, score, calibrated) in zip(slots, rows, strict=True)
        ]

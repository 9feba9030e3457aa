"""Send a file's clicks so that each is counted once, regardless of what was sent before.

A row's identity is its hash and its occurrence number: the third copy of a row is new unless the
send log has three. New rows are logged, and then sent in new batches. Logged batches are resent
under their ids, which ingest counts once, to complete an interrupted send or fill a rebuilt store.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress, takewhile
from typing import Literal, NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from coclick.arrays.types import Array
from coclick.errors import CoclickError
from coclick.messaging.messages import BackfillHeader, encode_message
from coclick.messaging.protocol import Log, Message
from coclick_workers.admin.backfill import batching
from coclick_workers.admin.backfill.spool import EventSpool, FileOrigin
from coclick_workers.config.topics import Topics
from coclick_workers.runtime.topics.send_log import SendLogEntry, SentFile, read_send_log

Overlap = Literal["skip", "count"] | None
# A shorter file without timestamps may be the prefix of an unrelated file by chance.
_MIN_UNDATED_PREFIX_ROWS = 20


class RowCounts(NamedTuple):
    new: int
    seen: int


@dataclass
class _LoggedSend:
    """An earlier send, reduced to the rows that it shares with the current file."""

    batch_ids: list[bytes] = field(default_factory=list)
    # Chunks of indices into `FileSender._unique_hashes`, in the order of sending.
    shared_rows: list[Array] = field(default_factory=list)
    is_complete: bool = False
    # The earlier file's row count if the current file starts with the same clicks, else 0.
    prefix_length: int = 0


class FileSender:
    """Sends one spooled file. Clicks at or after `until` (epoch milliseconds) are excluded."""

    def __init__(
        self,
        log: Log,
        topics: Topics,
        spool: EventSpool,
        origin: FileOrigin,
        until: int | None = None,
    ) -> None:
        if until is not None and (spool.times < 0).any():
            raise CoclickError(
                "--until needs a time on every click: map one with --field time=NAME"
            )
        self._log, self._topics, self._spool, self._origin = log, topics, spool, origin
        self._until = BackfillHeader().until if until is None else until
        self._unique_hashes, self._hash_indices = np.unique(spool.hashes, return_inverse=True)
        # By batch id, the timestamp before which its clicks were sent.
        self._cutoffs: dict[bytes, int] = {}
        # The key is None for release 0.1.0, which logged neither files nor rows.
        self._sends: dict[SentFile | None, _LoggedSend] = {}
        # The seeds of 0.1.0 and 0.2.0, whose batch ids hash every row from the file's start.
        self._legacy_seeds: set[bytes] = set()

    def send_file(self, overlap: Overlap = None) -> RowCounts:
        """Send the clicks and searches, and return the counts of new and previously seen rows.

        Raise `CoclickError`, before sending anything, if `overlap` is None and the file shares
        rows with an earlier file that is not its prefix.
        """
        if not len(self._spool.times):
            return RowCounts(0, 0)
        self._read_send_log()
        is_selected = self._spool.times < self._until
        is_resent, is_logged = self._match_prefixes(overlap), self._match_logged_rows()
        is_ambiguous = is_selected & is_logged & ~is_resent
        if is_ambiguous.any() and not overlap:
            raise self._build_overlap_error(is_ambiguous)
        is_new = is_selected & ~is_resent & (~is_logged | (overlap == "count"))
        # Unrelated rows get the ids that earlier releases gave them. Others need a distinct seed.
        seed = xxh3_128_digest(encode_message((self._origin, self._spool.digest, self._until)))
        self._send_new_rows(np.flatnonzero(is_new), seed if (is_resent | is_logged).any() else b"")
        batching.send_messages(self._log, self._rebuild_logged_batches(is_selected & ~is_new))
        return RowCounts(int(is_new.sum()), int((is_selected & ~is_new).sum()))

    def _read_send_log(self) -> None:
        attempts = defaultdict[tuple[SentFile | None, bytes], _LoggedSend](_LoggedSend)
        for entry in read_send_log(self._log, self._topics):
            if entry.sent_at:
                continue
            send, hashes = attempts[entry.file, entry.attempt], np.frombuffer(entry.rows, np.uint64)
            indices = np.searchsorted(self._unique_hashes, hashes) % len(self._unique_hashes)
            send.shared_rows.append(indices[self._unique_hashes[indices] == hashes])
            send.batch_ids += entry.batches
            send.is_complete |= bool(entry.end)
            for batch_id, cutoff in entry.batches.items():
                # 0 means that a shard had yet to count the batch when 0.1.0's state was migrated.
                self._cutoffs[batch_id] = max(cutoff or self._until, self._cutoffs.get(batch_id, 0))
            if not entry.attempt and not (entry.file and entry.file.seed):
                self._legacy_seeds.add(b"")
            elif not entry.attempt and entry.file and entry.file.name == self._origin.name:
                self._legacy_seeds.add(entry.file.seed)
            # An attempt sends nothing until its last entry is logged.
            if send.is_complete or not entry.attempt:
                self._sends.setdefault(entry.file, send)

    def _match_prefixes(self, overlap: Overlap) -> Array:
        """Return a mask of the rows that were sent from this file, or from a prefix of it."""
        times, is_resent = self._spool.times, np.zeros(len(self._spool.times), bool)
        digests = {file.digest for file in self._sends if file}
        lengths = batching.find_prefix_lengths(self._spool.read_rows(), digests)
        interrupted_ids = set()
        for file, send in self._sends.items():
            if not (file and send.is_complete):
                if not file or file.name == self._origin.name:
                    interrupted_ids.update(send.batch_ids)
            elif (length := lengths.get(file.digest)) and self._is_same_file(file, length, overlap):
                send.prefix_length = length
                cutoff = min(map(self._cutoffs.__getitem__, send.batch_ids), default=0)
                is_resent[:length] |= times[:length] < cutoff
        # Without a digest of all that was sent, only batch ids identify an earlier release's rows.
        for seed in self._legacy_seeds if interrupted_ids else ():
            for batch, indices in self._split_rows(np.arange(len(times)), seed):
                if batch.id in interrupted_ids:
                    is_resent[indices] |= times[indices] < self._cutoffs[batch.id]
        return is_resent

    def _is_same_file(self, file: SentFile, length: int, overlap: Overlap) -> bool:
        """Return whether `file`, which equals the first `length` rows, held the same clicks."""
        has_grown = length < len(self._spool.times)
        if file.name == self._origin.name and (has_grown or file.modified == self._origin.modified):
            return True
        is_dated = bool((self._spool.times[:length] >= 0).all())
        return overlap != "count" and (
            is_dated or (has_grown and length >= _MIN_UNDATED_PREFIX_ROWS)
        )

    def _match_logged_rows(self) -> Array:
        """Return a mask of each row's first n occurrences, where n is its count in the log."""
        logged_counts = np.zeros(len(self._unique_hashes), np.int64)
        for send in self._sends.values():
            np.add.at(logged_counts, np.hstack(send.shared_rows), 1)
        return np.asarray(_rank_occurrences(self._hash_indices) < logged_counts[self._hash_indices])

    def _build_overlap_error(self, is_ambiguous: Array) -> CoclickError:
        is_shared = np.zeros(len(self._unique_hashes), bool)
        is_shared[self._hash_indices[is_ambiguous]] = True
        _, _, other_name = max(
            (is_shared[np.hstack(send.shared_rows)].sum(), index, file.name)
            for index, (file, send) in enumerate(self._sends.items())
            if file
        )
        name = self._origin.name
        return CoclickError(
            f"{name} overlaps {'its earlier contents' if other_name == name else other_name}, sent"
            f" earlier, in {is_ambiguous.sum():,} rows, so none of its clicks was sent. Give"
            " --overlap skip if they are the same clicks, or --overlap count if they are not"
        )

    def _split_rows(
        self, indices: Array, seed: bytes
    ) -> Iterator[tuple[batching.FileBatch, Array]]:
        """Yield the batches of the rows at `indices`, each with its slice of `indices`."""
        max_bytes, end = self._log.get_max_value_bytes(self._topics.clicks[0]), 0
        rows = self._spool.read_rows(indices)
        for batch in batching.split_into_batches(rows, seed, self._cutoffs, max_bytes):
            yield batch, indices[end : (end := end + len(batch.rows))]

    def _send_new_rows(self, indices: Array, seed: bytes) -> None:
        """Log the rows at `indices`, then send them: an unlogged row would be counted again."""
        file, attempt = SentFile(*self._origin, self._spool.digest, seed), secrets.token_bytes(8)
        entries = (
            SendLogEntry(
                file,
                {batch.id: self._until},
                self._spool.hashes[batch_indices].tobytes(),
                batch.id if batch_indices[-1] == indices[-1] else b"",
                attempt,
            ).to_message(self._topics.sent)
            for batch, batch_indices in self._split_rows(indices, seed)
        )
        batching.send_messages(self._log, entries)
        messages = (
            batching.build_click_message(
                self._topics, batch.rows, BackfillHeader(batch.id, self._until)
            )
            for batch, _ in self._split_rows(indices, seed)
        )
        batching.send_messages(self._log, messages)

    def _rebuild_logged_batches(self, is_pending: Array) -> Iterator[Message]:
        """Yield the logged batches that consist of rows in `is_pending`, using each row once."""
        for batch, indices in self._find_logged_batches() if is_pending.any() else ():
            until = min(self._until, self._cutoffs[batch.id])
            mask = self._spool.times[indices] < until
            if mask.any() and is_pending[indices[mask]].all():
                is_pending[indices[mask]] = False
                header = BackfillHeader(batch.id, until)
                yield batching.build_click_message(self._topics, compress(batch.rows, mask), header)

    def _find_logged_batches(self) -> Iterator[tuple[batching.FileBatch, Array]]:
        """Yield the batches whose id proves that this file has their rows, its own ones first."""
        row_count = len(self._hash_indices)
        # Sorted by hash, then by row index.
        sorted_keys = np.sort(self._hash_indices * row_count + np.arange(row_count))
        sends = [(file, send) for file, send in reversed(self._sends.items()) if file]
        sends.sort(key=lambda item: (not item[1].prefix_length, item[0].name != self._origin.name))
        legacy_seeds = set(self._legacy_seeds)
        for file, send in sends:
            if send.prefix_length and file.seed in legacy_seeds and not file.skips_overlap:
                legacy_seeds.remove(file.seed)
                yield from self._find_legacy_batches(file.seed)
            # A send skips the first occurrences of a row, so it holds the last ones.
            shared = np.hstack(send.shared_rows)
            limit = send.prefix_length or row_count
            ends = np.searchsorted(sorted_keys, shared * row_count + limit)
            ranks = _rank_occurrences(shared[::-1])[::-1]
            indices = sorted_keys[np.maximum(ends - 1 - ranks, 0)] % row_count
            batches = self._split_rows(indices, file.seed)
            yield from takewhile(lambda item: item[0].id in self._cutoffs, batches)
        for seed in legacy_seeds:
            yield from self._find_legacy_batches(seed)

    def _find_legacy_batches(self, seed: bytes) -> Iterator[tuple[batching.FileBatch, Array]]:
        batches = self._split_rows(np.arange(len(self._hash_indices)), seed)
        return (item for item in batches if item[0].id in self._cutoffs)


def _rank_occurrences(values: Array) -> Array:
    """Return, for each element, the number of equal elements before it."""
    order, ranks = np.argsort(values, kind="stable"), np.empty(len(values), np.int64)
    ranks[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return ranks

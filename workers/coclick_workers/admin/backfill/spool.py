"""Buffer a file's events in temporary files, so that they are validated before any is sent."""

import os
import time
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest, xxh3_128

from coclick.events.records import Click, Search, Verdict, Video
from coclick.messaging.messages import encode_message
from coclick_workers.admin.backfill.batching import EventSource

STANDARD_INPUT = "standard input"


class FileOrigin(NamedTuple):
    name: str
    # The mtime in nanoseconds. It distinguishes a retry from a new file with the same contents.
    modified: int

    @classmethod
    def from_path(cls, path: Path) -> FileOrigin:
        """Standard input and pipes use the current time."""
        if path == Path("-") or not path.is_file():
            return cls(STANDARD_INPUT, time.time_ns())
        return cls(str(path.resolve()), path.stat().st_mtime_ns)


class _FrameFile:
    """A temporary file of byte strings, with random access and a running hash."""

    def __init__(self) -> None:
        self.file, self.hash = TemporaryFile(), xxh3_128()  # noqa: SIM115
        self._offsets = array("Q", [0])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def append(self, frame: bytes) -> None:
        self._offsets.append(self._offsets[-1] + self.file.write(frame))
        self.hash.update(frame)

    def read_frames(self, indices: Iterable[int] | None = None) -> Iterator[bytes]:
        self.file.flush()
        descriptor, offsets = self.file.fileno(), self._offsets
        for index in range(len(self)) if indices is None else indices:
            yield os.pread(descriptor, offsets[index + 1] - offsets[index], offsets[index])


class EventSpool:
    """Spools rows (clicks and searches) and edits (videos or verdicts) to disk.

    Each row's offset, hash and time stay in memory, in 24 bytes. A missing timestamp is -1.
    """

    def __init__(self, source: EventSource) -> None:
        self._rows, self._edits = _FrameFile(), _FrameFile()
        hashes, times = array("Q"), array("q")
        self.has_verdicts = False
        for event in source:
            if isinstance(event, Video | Verdict):
                self._edits.append(encode_message(event))
                self.has_verdicts = isinstance(event, Verdict)
                continue
            self._rows.append(encode_message(event))
            hashes.append(xxh3_64_intdigest(encode_message(_build_deduplication_key(event))))
            times.append(-1 if event.time is None else event.time)
        self.digest, self.edit_digest = self._rows.hash.digest(), self._edits.hash.digest()
        self.hashes, self.times = np.frombuffer(hashes, np.uint64), np.frombuffer(times, np.int64)
        self.edit_count = len(self._edits)

    def read_rows(self, indices: Iterable[int] | None = None) -> Iterator[bytes]:
        return self._rows.read_frames(indices)

    def read_encoded_edits(self) -> Iterator[bytes]:
        return self._edits.read_frames()

    def read_edits(self) -> Iterator[Video | Verdict]:
        if self.has_verdicts:
            return map(msgspec.msgpack.Decoder(Verdict).decode, self.read_encoded_edits())
        return map(msgspec.msgpack.Decoder(Video).decode, self.read_encoded_edits())

    def close(self) -> None:
        self._rows.file.close()
        self._edits.file.close()


def _build_deduplication_key(event: Click | Search) -> object:
    """Return the fields that identify a row.

    Their hash is retained indefinitely, so user, session and query ids are reduced to 16 bits.
    """
    if isinstance(event, Search):
        return replace(event, query_id=str(xxh3_64_intdigest(event.query_id.encode()) % 2**16))
    visitor_hash = (
        xxh3_64_intdigest(f"{event.user}\0{event.session}\0{event.query_id}".encode()) % 2**16
    )
    # Ignore the count of a timestamped row: a later export may revise a daily total.
    return (
        event.video,
        event.query,
        visitor_hash,
        event.time,
        event.count if event.time is None else 0,
    )

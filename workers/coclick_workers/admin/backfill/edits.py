"""Send catalogue and verdict files so that sending one again changes nothing.

Each row carries the time at which it was first sent, which ingest uses instead of the record's
timestamp. A resent row therefore loses to every later edit, and still fills a rebuilt store.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from coclick.catalogue.edits import Edit, is_superseded, merge_edit, resolve_video
from coclick.errors import CoclickError
from coclick.events.identity import hash_video_id
from coclick.events.records import Video, get_time_ms
from coclick.formats.diagnosis import is_mass_tag_removal
from coclick.formats.parsing import payloads
from coclick.formats.parsing.parser import Parser
from coclick.messaging.messages import BackfillHeader, get_effective_timestamp
from coclick.messaging.protocol import Log, Message, list_partitions, read_to_end
from coclick_workers.admin.backfill import batching
from coclick_workers.admin.backfill.spool import STANDARD_INPUT, EventSpool, FileOrigin
from coclick_workers.config.topics import Topics
from coclick_workers.runtime.topics.send_log import SendLogEntry, SentFile, read_send_log

# Sorts a row that is about to be sent after every record with the same timestamp.
_LAST_PARTITION = 2**31


class EditSender:
    """Sends files to `topic`, the videos or the verdicts topic, which it first reads whole.

    `live_parser` parses the records that `coclick send` did not write. With `reapply`, rows that
    were sent before are new edits.
    """

    def __init__(
        self, log: Log, topics: Topics, topic: str, live_parser: Parser, reapply: bool = False
    ) -> None:
        self._reapply = reapply
        self._log, self._topics, self._topic = log, topics, topic
        self._entries = [entry for entry in read_send_log(log, topics) if entry.sent_at]
        # By video key, the edits that determine its visibility and whether it has tags.
        self._edits: dict[int, Sequence[Edit]] = {}
        # By record key, the time of the latest verdict.
        self._verdict_times: dict[bytes | None, int] = {}
        # By hash of the value, when `coclick send` last sent it. For videos it holds only what
        # 0.1.0 and 0.2.0 sent, since those releases did not log such files.
        self._row_times: dict[int, int] = {}
        file_parser = Parser("videos")
        for batch in read_to_end(log, dict.fromkeys(list_partitions(log, topic), 0)):
            for record in batch.records:
                header = BackfillHeader.from_headers(record.headers)
                time = get_effective_timestamp(record)
                if header and (topic == topics.verdicts or not header.sent_at):
                    self._row_times[xxh3_64_intdigest(record.value or b"")] = time
                if topic == topics.verdicts:
                    self._verdict_times[record.key] = time
                    continue
                parser = file_parser if header else live_parser
                outcomes = payloads.parse_record(parser, record.key, record.value)
                for index, video in enumerate(outcomes):
                    if isinstance(video, Video):
                        position = time, batch.partition[1], record.offset, index
                        _apply_edit(self._edits, video, position)

    def validate_tag_removal(self, files: Iterable[tuple[FileOrigin, EventSpool]]) -> None:
        """Raise `CoclickError` if sending `files` would strip most tagged videos of their tags."""
        edits = dict(self._edits)
        tagged_keys = [key for key in edits if resolve_video(edits[key]).tags]
        for file_index, (origin, spool) in enumerate(files):
            rows = zip(spool.read_edits(), self._find_send_times(origin, spool), strict=True)
            for index, (video, time) in enumerate(rows):
                if isinstance(video, Video):
                    position = time or get_time_ms(), _LAST_PARTITION, file_index, index
                    _apply_edit(edits, video, position)
        videos = (resolve_video(edits[key]) for key in tagged_keys)
        stripped_count = sum(not (video.tags or video.deleted) for video in videos)
        if is_mass_tag_removal(stripped_count, len(tagged_keys)):
            raise CoclickError(
                f"this catalogue would remove all tags from {stripped_count:,} of the"
                f" {len(tagged_keys):,} tagged videos, so nothing was sent. Name its tags column"
                " with --field tags=NAME, or confirm with --allow-tag-removal"
            )

    def send_file(self, origin: FileOrigin, spool: EventSpool) -> int:
        """Send the videos or verdicts of `spool`, and return how many were sent before."""
        times, now = self._find_send_times(origin, spool), get_time_ms()
        file = SentFile(*origin, spool.edit_digest)
        entry = SendLogEntry(file, {}, sent_at=max(times) if all(times) else now)
        if entry not in self._entries:
            self._log.send([entry.to_message(self._topics.sent)])
            self._entries.append(entry)
        batching.send_messages(self._log, self._build_messages(spool, times, now))
        return sum(map(bool, times))

    def _find_send_times(self, origin: FileOrigin, spool: EventSpool) -> list[int]:
        """Return the time at which each row was sent before, or 0 for a new row."""
        if self._reapply:
            return [0] * spool.edit_count
        file_times = {entry.file.digest: entry.sent_at for entry in self._entries if entry.file}
        row_times = [
            self._row_times.get(xxh3_64_intdigest(row), 0) for row in spool.read_encoded_edits()
        ]
        if spool.has_verdicts:
            return _find_verdict_times(spool, file_times, row_times)
        # A catalogue is a snapshot, so its rows are resent only as a whole file.
        time = file_times.get(spool.edit_digest) or min(row_times)
        return [0 if self._was_reverted(origin, spool.edit_digest) else time] * spool.edit_count

    def _was_reverted(self, origin: FileOrigin, digest: bytes) -> bool:
        """Return whether the file at this path had other contents when it was last sent."""
        files = (entry.file for entry in reversed(self._entries) if entry.file)
        latest_digest = next((file.digest for file in files if file.name == origin.name), digest)
        return latest_digest != digest and origin.name != STANDARD_INPUT

    def _build_messages(
        self, spool: EventSpool, times: Sequence[int], now: int
    ) -> Iterator[Message]:
        """Omit superseded resent rows: on a compacted topic they would replace the later record."""
        for index, (event, time) in enumerate(zip(spool.read_edits(), times, strict=True)):
            message = batching.build_video_message(self._topics, event, time or now)
            if isinstance(event, Video):
                position = time or now, _LAST_PARTITION, 0, index
                is_current = _apply_edit(self._edits, event, position)
            else:
                is_current = time >= self._verdict_times.get(message.key, 0)
            if is_current or not time:
                yield message


def _find_verdict_times(
    spool: EventSpool, file_times: dict[bytes, int], row_times: Sequence[int]
) -> list[int]:
    """Return the earlier of each row's time in `row_times` and in the first file that had it."""
    times: list[int] = []
    lengths = batching.find_prefix_lengths(spool.read_encoded_edits(), file_times)
    for digest, length in lengths.items():
        times += [file_times[digest]] * (length - len(times))
    times += [0] * (spool.edit_count - len(times))
    # An accept that follows a reject in the file is new, even if it equals an earlier accept.
    seen_hashes = set()
    for index, row in enumerate(spool.read_encoded_edits()):
        if row_times[index] and (row_hash := xxh3_64_intdigest(row)) not in seen_hashes:
            seen_hashes.add(row_hash)
            times[index] = min(times[index] or row_times[index], row_times[index])
    return times


def _apply_edit(
    edits: dict[int, Sequence[Edit]], video: Video, position: tuple[int, int, int, int]
) -> bool:
    """Merge `video`, without its text, into `edits`. Return False if it is superseded."""
    video = replace(video, title="", description="", transcript="", url="", tags=video.tags[:1])
    key, edit = hash_video_id(video.video), Edit(video, position)
    edits[key] = merge_edit(edits.get(key, ()), edit)
    return not is_superseded(edit, edits[key])

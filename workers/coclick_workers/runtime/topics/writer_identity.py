"""The header that identifies which deployment wrote a result.

Two deployments that share a tags topic would overwrite each other's results indefinitely.
"""

from typing import NamedTuple

from coclick.errors import CoclickError
from coclick.messaging.protocol import Headers, Record

_WRITER_HEADER = "coclick-writer"


class WriterIdentity(NamedTuple):
    """Identifies a deployment's retag group. The older deployment compares as less."""

    # The time of the deployment's first run.
    first_run_ms: int
    group: str

    def to_headers(self) -> Headers:
        return [(_WRITER_HEADER, f"{self.first_run_ms} {self.group}".encode())]

    @classmethod
    def from_record(cls, record: Record) -> WriterIdentity | None:
        """Parse the header of `record`. Return None if it is missing or malformed."""
        timestamp, _, group = (dict(record.headers).get(_WRITER_HEADER) or b"").partition(b" ")
        is_valid = timestamp.isdigit() and len(timestamp) < 20 and group
        return cls(int(timestamp), group.decode(errors="replace")) if is_valid else None

    def raise_on_older_writer(self, record: Record) -> None:
        """Raise `CoclickError` if an older deployment wrote `record`, a newly written result."""
        other = WriterIdentity.from_record(record)
        if other and other.group != self.group and other < self:
            raise CoclickError(other.format_conflict_message())

    def format_conflict_message(self) -> str:
        return (
            f"another deployment, with the group {self.group!r}, is writing to the tags topic:"
            " stop it first, or give this one its own --tags-topic"
        )

"""The destination of verdicts submitted through the API."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from coclick.events.records import Verdict

SinkKind = Literal["kafka", "file", "memory"]


class VerdictSink(NamedTuple):
    kind: SinkKind
    # Blocks until the verdicts are saved, or raises `CoclickError`.
    write: Callable[[Sequence[Verdict]], None]

"""The events that coclick reads and the results that it publishes.

Times are epoch milliseconds. Text fields hold the input unnormalized.
"""

import time
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

DAY_MS = 86_400_000


def get_time_ms() -> int:
    return time.time_ns() // 10**6


class Video(Struct, frozen=True, omit_defaults=True):
    video: str
    title: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()
    rejected_tags: tuple[str, ...] = ()
    # None, unlike an empty list, means that the source mixes coclick's tags with its own.
    auto_tags: tuple[str, ...] | None = None
    visible: bool = True
    deleted: bool = False
    updated: int | None = None
    transcript: str = ""
    channel: str = ""
    category: str = ""
    url: str = ""
    # Names of the fields that a partial update omits. They keep their stored values.
    unchanged: tuple[str, ...] = ()
    # `tags` was an explicit empty list, which overrides the tags in click rows.
    no_tags: bool = False
    # `updated` had no time zone, so the true edit time may be hours later.
    local_time: bool = False


class Click(Struct, omit_defaults=True, gc=False):
    video: str
    query: str = ""
    user: str = ""
    session: str = ""
    count: int = 1
    time: int | None = None
    query_id: str = ""
    # Some click logs repeat the video's metadata on every row.
    title: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()


class Search(Struct, omit_defaults=True, rename={"query": "user_query"}):
    """A query logged as a separate event. Clicks refer to it by `query_id`."""

    query_id: str
    query: str
    time: int | None = None


Decision = Literal["accept", "reject", "clear"]


class Verdict(Struct, frozen=True, omit_defaults=True, gc=False):
    """An editor's decision on one tag of one video. `clear` takes an earlier one back."""

    video: str
    tag: str
    verdict: Decision
    editor: str = ""
    # None means the timestamp of the record that carries the verdict.
    time: int | None = None
    # The confidence that the editor was shown.
    confidence: float | None = None
    # The pair was sampled at random from the published tags, so it counts in precision estimates.
    sampled: bool = False


Event = Click | Search | Video | Verdict


class Reason(StrEnum):
    """Why a record was refused. Used as a metric label, so the set is small and fixed."""

    UNDECODABLE = "undecodable"
    MISSING_FIELD = "missing_field"
    BAD_VALUE = "bad_value"
    OVER_LIMIT = "over_limit"


class InvalidEventError(Exception):
    """An invalid record or row. `detail` never quotes a query, user or session."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason, self.detail = reason, detail


Probability = Annotated[float, Meta(ge=0, le=1)]


class Tag(Struct, frozen=True, omit_defaults=True, gc=False):
    tag: str
    score: Probability
    confidence: Annotated[
        Probability | None,
        Meta(description="Probability that the tag belongs on the video, if calibrated"),
    ]
    given: Annotated[bool, Meta(description="Whether the catalogue already has it on this video")]
    accepted: Annotated[
        bool, Meta(description="An editor has accepted it on this video. Left out unless true")
    ] = False


class Result(Struct, frozen=True, omit_defaults=True):
    """All of a video's tags, best first. A null value under the video's key deletes it."""

    video: str
    tags: list[Tag]
    search_terms: list[str]
    model: str
    time: datetime
    visible: Annotated[
        bool, Meta(description="False if the catalogue hides the video. Left out unless false")
    ] = True


class Reject(Struct, frozen=True):
    """A refused record, or one refused event of a record that holds an array."""

    reason: Reason
    detail: str
    topic: str
    partition: int
    offset: int
    index: Annotated[int | None, Meta(description="Position in the record's array, if it is one")]
    payload: Annotated[bytes, Meta(description="What was refused, up to its first 256 KiB")]

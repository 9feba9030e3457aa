"""Review request and response types. Their docstrings are published in the OpenAPI description."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from coclick.events import limits
from coclick.events.records import Decision
from coclick_workers.web.openapi import set_schema_name

EffectiveDecision = Literal["accept", "reject"]
_Pair = tuple[
    Annotated[str, Field(max_length=limits.MAX_ID_CHARS)],
    Annotated[str, Field(max_length=limits.MAX_TAG_CHARS)],
]


@dataclass
class ReviewFindings:
    """`verdicts` counts current verdicts, and `judged` those on randomly sampled published tags.

    `precision` is accepted / judged, and `low` to `high` its 95% interval.
    """

    verdicts: int
    judged: int
    accepted: int
    precision: float | None
    low: float
    high: float


@set_schema_name("Judged")
@dataclass
class TagVerdict:
    """The current verdict on a tag of a video, if any."""

    video: str
    tag: str
    verdict: EffectiveDecision | None
    editor: str


@dataclass
class VideoVerdicts:
    """A video's URL, which may be empty, and the verdicts on its tags."""

    url: str
    verdicts: list[TagVerdict]


@set_schema_name("Wish")
@dataclass
class SuggestionRequest:
    """A request for up to `limit` suggestions, restricted to `tag` if that is given.

    `seat` is any string that identifies the client. `holding` lists the [video, tag] pairs whose
    lease it renews, and `skipped` the pairs to exclude.
    """

    client_id: Annotated[str, Field(alias="seat", max_length=100)]
    limit: Annotated[int, Field(ge=0, le=100)] = 10
    tag: Annotated[str, Field(max_length=limits.MAX_TAG_CHARS)] | None = None
    leased_pairs: Annotated[list[_Pair], Field(alias="holding", max_length=200)] = field(
        default_factory=list
    )
    skipped_pairs: Annotated[list[_Pair], Field(alias="skipped", max_length=1000)] = field(
        default_factory=list
    )


@set_schema_name("Suggested")
@dataclass
class SuggestionItem:
    """A tag that awaits a verdict. It is `published` if it passes the threshold.

    `tags` are those that the video has. Copy `confidence` and `sampled` into the verdict.
    """

    video: str
    title: str
    description: str
    url: str
    tags: list[str]
    tag: str
    score: float
    confidence: float | None
    published: bool
    sampled: bool


@set_schema_name("Dealt")
@dataclass
class SuggestionResponse:
    """New `suggestions`. `gone` lists the `holding` pairs that are no longer leased to the seat."""

    suggestions: list[SuggestionItem]
    expired_pairs: Annotated[list[tuple[str, str]], Field(serialization_alias="gone")]


@set_schema_name("Change")
@dataclass
class VerdictChange:
    """`replaces` is the verdict that the editor saw on the pair, if there was one."""

    video: str
    tag: str
    verdict: Decision
    replaces: EffectiveDecision | None = None
    confidence: Annotated[float, Field(ge=0, le=1)] | None = None
    sampled: bool = False


@dataclass
class VerdictChanges:
    """One editor's verdicts."""

    verdicts: Annotated[list[VerdictChange], Field(min_length=1, max_length=100)]
    editor: str = ""


@set_schema_name("Saved")
@dataclass
class SaveResult:
    """`conflicts` were not saved, since another editor had just given a different verdict."""

    saved: int
    conflicts: list[TagVerdict]

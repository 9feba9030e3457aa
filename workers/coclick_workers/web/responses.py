"""The API's response types. Their docstrings are published in the OpenAPI description."""

from dataclasses import dataclass

from coclick.evaluation.reliability import Reliability
from coclick_workers.web.openapi import set_schema_name
from coclick_workers.web.review.sink import SinkKind


@dataclass
class ListedTag:
    """`confidence` is the probability that the tag belongs on the video, if calibrated."""

    tag: str
    score: float
    confidence: float | None
    given: bool


@dataclass
class ListedVideo:
    """A video with its highest-scoring tags, as last published."""

    video: str
    title: str
    tags: list[ListedTag]


@dataclass
class RelatedVideo:
    """`score` orders a video's related videos, from 1 down to 0."""

    video: str
    title: str
    score: float


@dataclass
class RelatedQuery:
    """`score` is 1 for a query whose clicks have the same distribution over videos."""

    query: str
    score: float


@dataclass
class TaggedVideo:
    """A video that has the tag, with the tag's score there, as last published."""

    video: str
    title: str
    score: float
    confidence: float | None


@dataclass
class TagSummary:
    """The number of visible videos with the tag, and its reliability if it is in the sample."""

    tag: str
    given: int
    added: int
    blocked: bool
    reliability: Reliability | None


@dataclass
class TagVideos(TagSummary):
    """A tag, and a page of its videos, best first."""

    videos: list[TaggedVideo]


@dataclass
class TagList:
    """A page of the `total` tags that match, measured on `sampled` of the tagged videos."""

    sampled: int
    total: int
    tags: list[TagSummary]


@dataclass
class ModelStatus:
    """The model in use: the latest, unless another is pinned."""

    id: str
    pinned: bool
    age_seconds: float
    heldout_accuracy: float | None
    blend_precision: float | None


@set_schema_name("Report")
@dataclass
class StatusReport:
    """The output of `coclick status --json`. `lag` is in records, for each worker."""

    clicks: int
    videos: int
    rejected: int
    passed_over: int
    lag: dict[str, int]
    model: ModelStatus | None
    problems: list[str]


@set_schema_name("Pipeline")
@dataclass
class PipelineStatus:
    """The latest status report, and any `problems` that prevent refreshing it.

    `review` is where verdicts are saved, or null if the server is read-only.
    """

    method: str
    synthetic: bool
    review: SinkKind | None
    loading: bool
    problems: list[str]
    report: StatusReport | None
    report_age_seconds: float


@dataclass
class Problem:
    """The reason that the request failed."""

    detail: str

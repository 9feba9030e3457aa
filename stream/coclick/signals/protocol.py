"""The signal interface. To add a signal, subclass `Signal` and list it in `registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar

from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.signals.batch import Batch
from coclick.signals.pairs import Pairs
from coclick.similarity.indexes import Space

# The result of `Signal.learn`. The model stores each array under its key.
type SignalParameters = Mapping[str, Array]


class Source(Enum):
    TEXT = "text"
    CLICKS = "clicks"
    QUERIES = "queries"
    # The video's own tags. All features of such a signal must be 0 for a video without tags.
    GIVEN_TAGS = "given tags"
    # The tags of other videos in the video's channel. Such a signal is masked to hold it out.
    CHANNEL = "channel"
    MODEL = "model"


@dataclass
class Voter:
    """A similar video that has the tag.

    `signal` names the signal that found it, such as text or clicks, or else the method.
    """

    video: str
    title: str
    signal: str
    weight: float


@dataclass
class Note:
    """A textual description of one signal's evidence for the tag."""

    signal: str
    text: str


@dataclass
class Match:
    """A word of the video's text, or a query that led to the video, that matches the tag."""

    source: Source
    text: str


type Reason = Voter | Note | Match


class Signal(ABC):
    """One kind of evidence about a batch of videos. Subclasses need only implement `features`.

    The blend is trained by masking videos' tags, so a signal may read a video's own tags only from
    `batch.known_tags`. Statistics over the catalogue must leave out the video's group, as
    `group_tally` does. A signal that leaves out only the video, by `pairs.in_sample` and
    `pairs.video_in_sample`, should depend on `Source.CHANNEL`.
    """

    name: ClassVar[str]
    # The inputs that it reads. A signal that reads GIVEN_TAGS is recomputed for each tag mask.
    depends_on: ClassVar[frozenset[Source]]
    # The spaces that it passes to `batch.find_nearest`. The tagger builds an index for each.
    search_spaces: ClassVar[tuple[Space, ...]] = ()
    # Whether positive `support` means that the tag's name was matched, not inferred by similarity.
    is_direct: ClassVar[bool] = False

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        # The result of `learn`. Empty until there is a model.
        self.parameters: SignalParameters = batch.signal_parameters.get(self.name, {})

    def learn(self) -> SignalParameters:
        """Return the parameters. Called once per model, on a large sample of the tagged videos."""
        return {}

    def candidates(self) -> Iterable[Matrix]:
        """Return candidate tags, as matrices of videos × tags with weights of up to about 1."""
        return ()

    @abstractmethod
    def features(self, pairs: Pairs) -> Mapping[str, Array]:
        """Return an array for each feature name, with one value of order 1 per pair."""

    def support(self, pairs: Pairs) -> Array | float:
        """Return each pair's fallback score in [0, 1], used where the blend is not fitted."""
        return 0.0

    def explain(self, tag: int) -> Iterable[Reason]:
        """Return the evidence for `tag` on the only video in the batch."""
        return ()

"""The signals that provide the blend's features."""

from coclick.signals.click_embedding import ClickEmbeddingSignal
from coclick.signals.co_clicks import CoClickSignal
from coclick.signals.frequency import TagFrequencySignal
from coclick.signals.local_ridge import LocalRidgeSignal
from coclick.signals.phrases import PhraseSignal
from coclick.signals.protocol import Signal
from coclick.signals.psvs_similarity import PsvsSimilaritySignal
from coclick.signals.query_match import QueryMatchSignal
from coclick.signals.same_category import SameCategorySignal
from coclick.signals.same_channel import ChannelClickSignal, ChannelTextSignal, SameChannelSignal
from coclick.signals.shared_tags import SharedTagsSignal
from coclick.signals.similar_text import TextSimilaritySignal
from coclick.signals.tag_cooccurrence import TagCooccurrenceSignal
from coclick.signals.tag_embedding import TagEmbeddingSignal
from coclick.signals.text_embedding import TextEmbeddingSignal
from coclick.signals.text_match import TextMatchSignal
from coclick.signals.two_hops import TwoHopSignal

SIGNALS: list[type[Signal]] = [
    TextSimilaritySignal,
    CoClickSignal,
    TwoHopSignal,
    PsvsSimilaritySignal,
    SharedTagsSignal,
    SameChannelSignal,
    ChannelTextSignal,
    ChannelClickSignal,
    SameCategorySignal,
    LocalRidgeSignal,
    TextEmbeddingSignal,
    ClickEmbeddingSignal,
    TagEmbeddingSignal,
    TagCooccurrenceSignal,
    TagFrequencySignal,
    TextMatchSignal,
    QueryMatchSignal,
    PhraseSignal,
]

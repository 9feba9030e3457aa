"""Collect the candidate tags of a batch of videos, and their features, from every signal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.signals.batch import Batch
from coclick.signals.mentions import MentionSignal
from coclick.signals.pairs import Pairs
from coclick.signals.phrase_table import PhraseTable
from coclick.signals.phrases import PhraseSignal
from coclick.signals.protocol import Signal, Source
from coclick.signals.registry import SIGNALS
from coclick.similarity.graph import Edges

# Per video: from the evidence outside its group, and from its own channel.
MAX_CANDIDATES, _MAX_CHANNEL_CANDIDATES = 100, 50


@dataclass(frozen=True)
class Candidates:
    pairs: Pairs
    # Per pair: whether the tag is one of the video's known tags.
    is_known: Array
    # Pairs × features, and each feature's name as "signal.feature".
    features: Array
    feature_names: tuple[str, ...]
    # Per feature: whether it depends on the video's known tags.
    uses_known_tags: Array
    # Per feature: whether it depends on the tags of the video's channel.
    uses_channel: Array
    # Per pair: whether the video's group is its channel, and whether the tag would be a candidate
    # if no other video in the group had tags.
    is_grouped: Array
    is_outside_candidate: Array
    # Per pair: the noisy-or of the signals' fallback scores, and whether the tag's name matched.
    support: Array
    is_direct: Array


class NovelPhrases(NamedTuple):
    """The phrases of titles and queries that no video outside the group has as a tag."""

    table: PhraseTable
    # Their indices in `table`, and phrases × features.
    indices: Array
    features: Array


class SignalSet:
    """An instance of every registered signal for one batch."""

    def __init__(self, batch: Batch, reused_signals: Sequence[Signal] = ()) -> None:
        by_class = {type(signal): signal for signal in reused_signals}
        self.batch = batch
        self.signals = [
            by_class.get(signal_class) or signal_class(batch) for signal_class in SIGNALS
        ]

    def with_known_tags(self, known_tags: Matrix) -> SignalSet:
        """Return a copy with other `known_tags`. Only the signals that read them are recomputed."""
        reused = [signal for signal in self.signals if Source.GIVEN_TAGS not in signal.depends_on]
        return SignalSet(self.batch.with_known_tags(known_tags), reused)

    def with_edges(self, edges: Edges) -> SignalSet:
        """Return a copy with other clicks. Only the signals that read clicks are recomputed."""
        sources = {Source.CLICKS, Source.QUERIES}
        reused = [signal for signal in self.signals if sources.isdisjoint(signal.depends_on)]
        return SignalSet(self.batch.with_edges(edges), reused)

    def find_novel_phrases(self) -> NovelPhrases | None:
        """Return None if the catalogue's vocabulary is closed."""
        signal = next(signal for signal in self.signals if isinstance(signal, PhraseSignal))
        if not signal.parameters:
            return None
        indices = np.flatnonzero(signal.table.is_novel)
        features = np.array(list(signal.phrase_features.values()), np.float32).T[indices]
        return NovelPhrases(signal.table, indices, features)

    def build_candidates(self, given_tags: Matrix) -> Candidates:
        """Compute features for the top new tags and for `given_tags`, which include the known tags.

        A known tag's features are computed as if no tag were known. A written-back tag is given but
        not known, and so is treated like any suggestion.
        """
        outside_tags, channel_tags = self._select_top_tags()
        new_tags = sparse.weighted_sum((1, outside_tags), (1, channel_tags))
        new_tags = sparse.filter_entries(new_tags, sparse.gather_values(given_tags, new_tags) == 0)
        pairs = Pairs(self.batch, sparse.concatenate_row_entries(new_tags, given_tags))
        is_known = pairs.get_values(self.batch.known_tags) > 0
        columns, sources = dict[str, Array](), list[frozenset[Source]]()
        p_unsupported, is_direct = np.ones(len(pairs)), np.zeros(len(pairs), bool)
        for signal in self.signals:
            features, support = signal.features(pairs), signal.support(pairs)
            reads_tags = Source.GIVEN_TAGS in signal.depends_on
            # Otherwise wrong tags that were given together would reinforce each other.
            mask = ~is_known if reads_tags else True
            columns |= {f"{signal.name}.{name}": values * mask for name, values in features.items()}
            sources += [signal.depends_on] * len(features)
            p_unsupported *= 1 - support * mask
            is_direct |= signal.is_direct and support > 0
        return Candidates(
            pairs,
            is_known,
            features=np.array(list(columns.values()), np.float32).T,
            feature_names=tuple(columns),
            uses_known_tags=np.array([Source.GIVEN_TAGS in inputs for inputs in sources]),
            uses_channel=np.array([Source.CHANNEL in inputs for inputs in sources]),
            is_grouped=self.batch.is_grouped[pairs.rows],
            is_outside_candidate=(pairs.get_values(outside_tags) > 0)
            | (is_known & pairs.is_used_outside_group),
            support=1 - p_unsupported,
            is_direct=is_direct,
        )

    def _select_top_tags(self) -> tuple[Matrix, Matrix]:
        """Return each video's top unknown tags: with its group held out, and by its channel."""
        batch, vocabulary = self.batch, self.batch.catalogue.vocabulary
        empty = sparse.build_empty_matrix(len(batch.slots), len(vocabulary))
        outside_weights, channel_weights = [empty], [empty]
        for signal in self.signals:
            for weights in signal.candidates():
                is_channel = batch.is_grouped[offsets_to_row_indices(weights.indptr)]
                is_channel &= Source.CHANNEL in signal.depends_on
                outside_weights.append(sparse.filter_entries(weights, ~is_channel))
                channel_weights.append(sparse.filter_entries(weights, is_channel))
        outside, channel = (
            Pairs(batch, sparse.weighted_sum(*((1.0, weights) for weights in matrices)))
            for matrices in (outside_weights, channel_weights)
        )
        # A tag that only the held-out videos have would leak: without them it would not exist.
        return (
            self._select_top(outside, outside.is_used_outside_group, MAX_CANDIDATES),
            self._select_top(channel, channel.other_video_counts > 0, _MAX_CHANNEL_CANDIDATES),
        )

    def _select_top(self, pairs: Pairs, exists: Array, limit: int) -> Matrix:
        catalogue = self.batch.catalogue
        mask = (exists | pairs.is_concept) & (pairs.get_values(self.batch.known_tags) == 0)
        weights = sparse.filter_entries(pairs.matrix, mask & ~self._is_foreign(pairs))
        return sparse.top_k(
            weights, limit, catalogue.keys[self.batch.slots], catalogue.vocabulary.keys
        )

    def _is_foreign(self, pairs: Pairs) -> Array:
        """Return whether only one other channel uses the tag, and the video does not name it."""
        catalogue, vocabulary = self.batch.catalogue, self.batch.catalogue.vocabulary
        channels = catalogue.channel_keys[pairs.slots]
        is_foreign = vocabulary.is_single_channel(pairs.tags) & ~pairs.is_concept
        is_foreign &= ~vocabulary.is_exclusive_to(pairs.tags, channels)
        for dominant in self.batch.sample.dominant_channels:
            # A video without a channel may well belong to this one.
            is_foreign &= (channels != 0) | ~vocabulary.is_exclusive_to(pairs.tags, dominant)
        if is_foreign.any():
            for signal in self.signals:
                if isinstance(signal, MentionSignal):
                    is_foreign &= pairs.get_values(signal.mentions) == 0
        return is_foreign

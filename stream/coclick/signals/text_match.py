"""Matches between a tag's words and the video's title, description or transcript."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.signals.bag_of_words import BagsOfWords
from coclick.signals.mentions import MentionSignal
from coclick.signals.pairs import Pairs
from coclick.signals.protocol import Match, SignalParameters, Source


class TextMatchSignal(MentionSignal):
    name = "words"
    depends_on = frozenset({Source.TEXT, Source.MODEL})

    def find_mentions(self) -> Matrix:
        return self.batch.mentioned_tags

    @cached_property
    def _title_mentions(self) -> Matrix:
        return self.batch.find_heading_tags(self.batch.slots)

    @cached_property
    def _text_and_title_bags(self) -> list[BagsOfWords]:
        texts, slots = self.batch.catalogue.texts, self.batch.slots
        parts = texts.words.gather(slots), texts.gather_headings(slots)
        return [BagsOfWords(offsets_to_row_indices(offsets), words) for offsets, words in parts]

    def learn(self) -> SignalParameters:
        return {**super().learn(), **self._fit_precision("title", self._title_mentions)}

    def candidates(self) -> list[Matrix]:
        return [*super().candidates(), self._title_mentions * 0.5]

    def features(self, pairs: Pairs) -> dict[str, Array]:
        stems = self.batch.catalogue.vocabulary.stems
        text_bags, title_bags = self._text_and_title_bags
        return {
            "in text": text_bags.compute_coverage(pairs.matrix, stems),
            "in title": title_bags.compute_coverage(pairs.matrix, stems),
            "tag length": np.log1p(stems.lengths[pairs.tags]),
            **super().features(pairs),
            **self._compute_precision("title", pairs, pairs.get_values(self._title_mentions) > 0),
        }

    def support(self, pairs: Pairs) -> Array:
        in_title, in_text = pairs.get_values(self._title_mentions), pairs.get_values(self.mentions)
        return np.asarray(np.maximum(0.2 * in_title, 0.01 * in_text))

    def explain(self, tag: int) -> Iterator[Match]:
        catalogue, vocabulary = self.batch.catalogue, self.batch.catalogue.vocabulary
        video_stems = set(catalogue.texts.words[self.batch.slots[0]])
        words = catalogue.analyzer.tokenize(vocabulary.names[tag])
        for word, stem in zip(words, vocabulary.stems[tag], strict=True):
            if stem in video_stems:
                yield Match(Source.TEXT, word)

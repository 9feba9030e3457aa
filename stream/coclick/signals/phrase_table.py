"""The phrases of a batch's titles and public queries, with the features that identify tags."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.keys import lookup_sorted
from coclick.arrays.ragged import lengths_to_offsets
from coclick.arrays.types import Array
from coclick.catalogue.segmentation import find_phrases
from coclick.events.text import hash_word
from coclick.signals.batch import Batch
from coclick.signals.group_tally import fit_tally, look_up_tally

_MAX_QUERIES = 3
# Pseudo-counts that shrink a rate towards that of a word which was never seen.
_PRIOR_HITS, _PRIOR_TRIALS = 0.5, 2.0


class PhraseTable:
    """Each public array has one item per phrase."""

    def __init__(self, batch: Batch) -> None:
        self._batch, catalogue, vocabulary = batch, batch.catalogue, batch.catalogue.vocabulary
        sources = [
            (row, text, index > 0)
            for row, (slot, queries) in enumerate(
                zip(batch.slots.tolist(), batch.queries, strict=True)
            )
            for index, text in enumerate(
                [
                    catalogue.titles[slot],
                    *[query.text for query in queries if query.is_characteristic][:_MAX_QUERIES],
                ]
            )
        ]
        self._texts = [text for _, text, _ in sources]
        self._tokens, self.first, self.last, self.spellings = find_phrases(self._texts)
        text_rows = np.array([row for row, _, _ in sources], np.int64)
        self._token_rows = text_rows[self._tokens.texts]
        self._text_indices = self._tokens.texts[self.first]
        self.is_query = np.array([flag for _, _, flag in sources], bool)[self._text_indices]
        # The video's row in the batch, the phrase's key as a tag, and that tag's id or -1.
        self.rows = self._token_rows[self.first]
        self.keys = np.fromiter(map(vocabulary.compute_key, self.spellings), np.int64)
        self.tags = vocabulary.find_by_keys(self.keys)
        known = sparse.build_matrix(
            np.searchsorted(self.rows, np.arange(len(batch.slots) + 1)),
            self.tags,
            1.0,
            len(vocabulary),
        )
        # Videos × tags, with an entry for each phrase that is in the vocabulary.
        self.known = sparse.filter_entries(known, self.tags >= 0)
        own_tags = sparse.gather_values(catalogue.build_tag_matrix(batch.slots), self.known) > 0
        self.is_listed = self._scatter(own_tags)
        is_counted = own_tags & catalogue.visible[batch.slots[self.rows[self.tags >= 0]]]
        tags, groups = self.known.indices, batch.groups[self.rows[self.tags >= 0]]
        is_used = vocabulary.video_counts[tags] > is_counted
        # Whether no video outside the group has the phrase as a tag.
        self.is_novel = ~self._scatter(is_used & ~vocabulary.is_exclusive_to(tags, groups))

    def _scatter(self, known_values: Array) -> Array:
        values = np.zeros(len(self.tags), bool)
        values[self.tags >= 0] = known_values
        return values

    def get_source_text(self, index: int) -> str:
        """Return the title or the query that contains the phrase."""
        return self._texts[int(self._text_indices[index])]

    @cached_property
    def _token_keys(self) -> dict[str, Array]:
        """Per token, the hashes of it and of what precedes and follows it, by tally name."""
        tokens = self._tokens
        words = np.array([hash_word(word.casefold()) for word in tokens.words], np.int64)
        before, after = (
            np.array([hash_word(gap.strip()[:2]) for gap in gaps], np.int64)
            for gaps in (tokens.gaps_before, tokens.gaps_after)
        )
        opens, closes = self._segment_edges
        return {
            "word": words,
            "before": np.where(opens, before, np.roll(words, 1)),
            "after": np.where(closes, after, np.roll(words, -1)),
        }

    @cached_property
    def _segment_edges(self) -> tuple[Array, Array]:
        """Per token: whether it is the first of its segment, and whether it is the last."""
        segments = self._tokens.segments
        return np.diff(segments, prepend=-1) != 0, np.diff(segments, append=-1) != 0

    def _mark_tokens(self, mask: Array) -> tuple[Array, Array, Array]:
        """Per token: whether a phrase in `mask` starts at it, ends at it, and covers it."""
        count = len(self._tokens.words)
        starts, ends = (
            np.bincount(edge[mask], minlength=count) for edge in (self.first, self.last)
        )
        return starts > 0, ends > 0, np.cumsum(starts - ends) + ends > 0

    def fit_tallies(self) -> dict[str, Array]:
        """Learn at which words and separators the catalogue's tags start and end."""
        groups, keys = self._batch.groups[self._token_rows], self._token_keys
        starts, ends, covered = self._mark_tokens(self.is_listed)
        # Only a phrase that recurs is worth storing.
        _, indices, counts = np.unique(self.keys, return_inverse=True, return_counts=True)
        recurs = np.flatnonzero(counts[indices] > 2)
        phrase_groups = self._batch.groups[self.rows[recurs]]
        return {
            **fit_tally("word", keys["word"], groups, np.column_stack([starts, ends, covered])),
            **fit_tally("before", keys["before"], groups, starts),
            **fit_tally("after", keys["after"], groups, ends),
            **fit_tally("phrase", self.keys[recurs], phrase_groups, np.zeros((len(recurs), 0))),
        }

    def compute_features(self, parameters: Mapping[str, Array]) -> dict[str, Array]:
        return self._compute_shape_features() | self._compute_usage_features(parameters)

    def _compute_shape_features(self) -> dict[str, Array]:
        tokens, first, last = self._tokens, self.first, self.last
        (opens, closes), texts = self._segment_edges, self._text_indices
        token_counts = np.bincount(tokens.texts, minlength=len(self._texts))
        text_starts = lengths_to_offsets(token_counts)[texts]
        text_ends = text_starts + token_counts[texts] - 1

        def test_words(predicate: Callable[[str], bool]) -> Array:
            return np.fromiter(map(predicate, tokens.words), bool)

        is_capitalized = test_words(lambda word: word[0].isupper())
        is_stop_word = test_words(self._batch.catalogue.analyzer.is_stop_word)
        is_number = test_words(str.isdigit)
        capitals = np.bincount(tokens.texts, is_capitalized, len(self._texts))
        return {
            "segment": opens[first] & closes[last],
            "opens segment": opens[first],
            "closes segment": closes[last],
            "opens text": first == text_starts,
            "closes text": last == text_ends,
            "segments before": np.log1p(tokens.segments[first] - tokens.segments[text_starts]),
            "segments after": np.log1p(tokens.segments[text_ends] - tokens.segments[last]),
            "enclosed": tokens.is_enclosed[first],
            "one word": first == last,
            "two words": first + 1 == last,
            "words": np.log1p(last - first),
            "characters": np.log(np.fromiter(map(len, self.spellings), float)),
            "text length": np.log(token_counts[texts]),
            "capitalized": self._average_tokens(is_capitalized),
            "text capitalized": capitals[texts] / token_counts[texts],
            "capital before": np.roll(is_capitalized, 1)[first] & ~opens[first],
            "capital after": np.roll(is_capitalized, -1)[last] & ~closes[last],
            "upper case": self._average_tokens(test_words(str.isupper)),
            "unspaced": self._average_tokens(tokens.is_unspaced),
            "first stop word": is_stop_word[first],
            "last stop word": is_stop_word[last],
            "stop words": self._average_tokens(is_stop_word),
            "first number": is_number[first],
            "last number": is_number[last],
            "query": self.is_query,
        }

    def _compute_usage_features(self, parameters: Mapping[str, Array]) -> dict[str, Array]:
        first, last, groups = self.first, self.last, self._batch.groups
        word, before, after = (
            look_up_tally(parameters, name, keys, groups[self._token_rows])
            for name, keys in self._token_keys.items()
        )

        def compute_rates(counts: Array, column: int) -> Array:
            return np.asarray((counts[:, column] + _PRIOR_HITS) / (counts[:, 0] + _PRIOR_TRIALS))

        phrase_counts = look_up_tally(parameters, "phrase", self.keys, groups[self.rows])[:, 0]
        frequencies, known_starts, known_ends, _ = (
            np.log1p(word[:, 0]),
            *self._mark_tokens(~self.is_novel),
        )
        # For each token, the farthest end of a known tag that starts at or before it.
        reach, is_known = np.full(len(word), -1), ~self.is_novel
        np.maximum.at(reach, first[is_known], last[is_known])
        reach = np.maximum.accumulate(reach)
        earlier_reach = np.where(first > 0, reach[first - 1], -1)
        return {
            "start rate": compute_rates(word, 1)[first],
            "end rate": compute_rates(word, 2)[last],
            "word rate": self._average_tokens(compute_rates(word, 3)),
            "rate after previous": compute_rates(before, 1)[first],
            "rate before next": compute_rates(after, 1)[last],
            "frequency": np.log1p(np.maximum(phrase_counts - 2, 0)),
            "word frequency": self._average_tokens(frequencies),
            "first frequency": frequencies[first],
            "last frequency": frequencies[last],
            "previous frequency": np.log1p(before[first, 0]),
            "next frequency": np.log1p(after[last, 0]),
            "inside known tag": (earlier_reach >= last) | (reach[first] > last),
            "splits known tag": (earlier_reach >= first) | (reach[last] > last),
            "starts as known tag": known_starts[first],
            "ends as known tag": known_ends[last],
            "repeated": self._average_tokens(self._count_repeats() > 1),
        }

    def _count_repeats(self) -> Array:
        """Return, per token, the occurrences of its stem in all of the video's text."""
        texts = self._batch.catalogue.texts
        offsets, words = texts.words.gather(self._batch.slots)
        rows = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
        cells, counts = np.unique(rows << 32 | words, return_counts=True)
        stems = [(texts.analyzer.stems(word) or [0])[-1] for word in self._tokens.words]
        return lookup_sorted(cells, counts, self._token_rows << 32 | np.array(stems, np.int64))

    def _average_tokens(self, values: Array) -> Array:
        """Return the mean of per-token `values` over each phrase."""
        sums = np.append(0, np.cumsum(np.rint(values * 1024.0)))
        return np.asarray(
            (sums[self.last + 1] - sums[self.first]) / (self.last + 1 - self.first) / 1024
        )

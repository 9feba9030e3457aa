"""Matches between a tag's words and the queries that led to the video.

The six methods are those of Tsikrika et al. 2009: an exact match of query and tag; the tag's
likelihood under a language model of the video's queries, with and without stemming and
Jelinek-Mercer smoothing; and a two-step walk in the click graph from the exact matches.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import lengths_to_offsets, offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Slots
from coclick.events.text import hash_word
from coclick.signals.bag_of_words import BackgroundModel, BagsOfWords, build_tag_matrix
from coclick.signals.batch import Batch
from coclick.signals.mentions import MentionSignal
from coclick.signals.pairs import Pairs
from coclick.signals.protocol import Match, SignalParameters, Source
from coclick.similarity.features import texts_of
from coclick.similarity.graph import Edges
from coclick.similarity.queries import PublicQuery, select_public_query_edges

QUERY_METHODS = ("exact", "lm", "lm_stem", "lms", "lms_stem", "clickgraph")


class QueryMatchSignal(MentionSignal):
    name = "queries"
    depends_on = frozenset({Source.QUERIES, Source.CLICKS, Source.MODEL})

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self._vocabulary, analyzer = batch.catalogue.vocabulary, batch.catalogue.analyzer
        texts = {query.text for queries in batch.queries for query in queries}
        stems = {text: analyzer.stems(text) for text in texts}
        mentions = self._vocabulary.find_mentions(*texts_of(list(stems.values())))
        tags, bounds = mentions.indices.tolist(), pairwise(mentions.indptr.tolist())
        self._tags_by_query = {
            text: tags[start:end] for text, (start, end) in zip(stems, bounds, strict=True)
        }
        self._click_totals = np.array(
            [sum(query.weight for query in queries) for queries in batch.queries]
        )
        self._stem_bags = _build_bags(batch.queries, stems.__getitem__)
        self._word_bags = _build_bags(
            batch.queries, lambda text: list(map(hash_word, analyzer.tokenize(text)))
        )

    def find_mentions(self) -> Matrix:
        """Return the fraction of each video's query clicks whose query contains the tag."""
        rows: list[Counter[int]] = [Counter() for _ in self.batch.queries]
        for row, queries in zip(rows, self.batch.queries, strict=True):
            for query in queries:
                row.update(dict.fromkeys(self._tags_by_query[query.text], query.weight))
        return sparse.divide_rows(build_tag_matrix(rows, len(self._vocabulary)), self._click_totals)

    @cached_property
    def _characteristic_mentions(self) -> Matrix:
        """1 for each tag in a query that is characteristic of the video."""
        rows = [
            {
                tag: 1.0
                for query in queries
                if query.is_characteristic
                for tag in self._tags_by_query[query.text]
            }
            for queries in self.batch.queries
        ]
        return build_tag_matrix(rows, len(self._vocabulary))

    @cached_property
    def _exact_scores(self) -> Matrix:
        return sparse.divide_rows(self._count_exact_clicks(self.batch.contexts), self._click_totals)

    @cached_property
    def click_graph_scores(self) -> Matrix:
        """1 for an exact match, else the weighted fraction of co-clicked videos that have one."""

        def find_exact_matches(slots: Slots) -> Matrix:
            edges = self.batch.graph.read_video_edges(self.batch.catalogue.keys[slots])
            return sparse.with_values(self._count_exact_clicks(edges), 1.0)

        direct = sparse.with_values(self._exact_scores, 1.0)
        indirect = sparse.multiply_by_fetched_rows(self.batch.first_hops, find_exact_matches)
        return indirect.maximum(direct)

    def _count_exact_clicks(self, edges: Edges) -> Matrix:
        """Return videos × tags: the clicks from queries equal to the tag. Reads no query text."""
        edges = select_public_query_edges(edges)
        edge_count = len(edges.peers)
        clicks = sparse.build_matrix(
            edges.offsets, np.arange(edge_count), edges.weights, edge_count
        )
        return sparse.multiply(clicks, self._vocabulary.match_exact_queries(edges.peers))

    def learn(self) -> SignalParameters:
        parameters = dict(super().learn())
        parameters["words"], parameters["word shares"] = self._word_bags.build_background_model()
        parameters["stems"], parameters["stem shares"] = self._stem_bags.build_background_model()
        return parameters

    def compute_method_scores(self, pairs: Matrix) -> dict[str, Array]:
        """Return the scores of each of `QUERY_METHODS` at the entries of `pairs`, videos × tags."""
        words, stems, empty = self._vocabulary.words, self._vocabulary.stems, np.zeros(0)
        word_background, stem_background = (
            BackgroundModel(
                self.parameters.get(f"{unit}s", empty), self.parameters.get(f"{unit} shares", empty)
            )
            for unit in ("word", "stem")
        )
        return {
            "exact": sparse.gather_values(self._exact_scores, pairs),
            "lm": self._word_bags.compute_likelihood(pairs, words),
            "lm_stem": self._stem_bags.compute_likelihood(pairs, stems),
            "lms": self._word_bags.compute_likelihood(pairs, words, word_background),
            "lms_stem": self._stem_bags.compute_likelihood(pairs, stems, stem_background),
            "clickgraph": sparse.gather_values(self.click_graph_scores, pairs),
        }

    def features(self, pairs: Pairs) -> dict[str, Array]:
        method_scores = self.compute_method_scores(pairs.matrix)
        return {
            "characteristic": pairs.get_values(self._characteristic_mentions),
            **{method: np.sqrt(scores) for method, scores in method_scores.items()},
            **super().features(pairs),
        }

    def support(self, pairs: Pairs) -> Array:
        characteristic = pairs.get_values(self._characteristic_mentions)
        return 0.5 * characteristic + 0.4 * pairs.get_values(self.mentions)

    def explain(self, tag: int) -> Iterator[Match]:
        for query in self.batch.queries[0]:
            if tag in self._tags_by_query[query.text]:
                yield Match(Source.QUERIES, query.text)


def _build_bags(
    queries_by_video: list[list[PublicQuery]], tokenize: Callable[[str], list[int]]
) -> BagsOfWords:
    """Build one bag of words per video from its queries, weighted by their clicks."""
    queries = [query for video_queries in queries_by_video for query in video_queries]
    offsets, words = texts_of([tokenize(query.text) for query in queries])
    query_indices = offsets_to_row_indices(offsets)
    weights = np.array([query.weight for query in queries], float)
    videos = offsets_to_row_indices(lengths_to_offsets(list(map(len, queries_by_video))))
    return BagsOfWords(videos[query_indices], words, weights[query_indices])

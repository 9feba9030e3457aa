"""Hold out part of a query log, and measure how well BM25 ranks the held-out clicks."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Literal, NamedTuple

import bm25s
import numpy as np
from msgspec import Struct

from coclick.arrays.types import Array
from coclick.evaluation.metrics import DEFAULT_DEPTH
from coclick.events.records import Click
from coclick.events.text import Analyzer, normalize_text, strip_separators

# bm25s sets its logger to DEBUG on import, which would print a line per index.
logging.getLogger("bm25s").setLevel(logging.WARNING)

SplitKind = Literal["time", "query"]
MIN_QUERIES = 20
_HOLDOUT_FRACTION, _MAX_TEST_ROWS = 0.3, 20_000
_DISCOUNTS = 1 / np.log2(np.arange(2, DEFAULT_DEPTH + 2))


class LogSplit(NamedTuple):
    kind: SplitKind
    # Takes a click's query, which may be empty, and its time.
    is_held_out: Callable[[str, int | None], bool]


def split_query_log(clicks: Sequence[Click], seed: int) -> LogSplit:
    """Hold out the latest of `clicks` or, if their times do not allow it, a sample of queries."""
    times = sorted(click.time for click in clicks if click.time is not None)
    if times and len(times) == len(clicks):
        cutoff = times[int(len(times) * (1 - _HOLDOUT_FRACTION))]
        if cutoff > times[0]:
            return LogSplit("time", lambda _, time: time is not None and time >= cutoff)
    # Spelling variants stay together, or the training set would contain the held-out query.
    queries = sorted({strip_separators(click.query) for click in clicks} - {""})
    held_out = set(Random(seed).sample(queries, int(len(queries) * _HOLDOUT_FRACTION)))
    return LogSplit("query", lambda query, _: strip_separators(query) in held_out)


def count_clicks_by_query(
    clicks: Sequence[Click], index_by_video: Mapping[str, int], seed: int
) -> dict[str, Counter[int]]:
    """Return each query's clicks by document index, for a sample of the clicks on documents."""
    clicks = [click for click in clicks if click.count and click.video in index_by_video]
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    for click in Random(seed).sample(clicks, min(len(clicks), _MAX_TEST_ROWS)):
        counts[normalize_text(click.query)][index_by_video[click.video]] += click.count
    return dict(counts)


class FieldIndex:
    """A BM25 index of one field. `texts` has the field's value in each document."""

    def __init__(self, texts: Sequence[str], analyzer: Analyzer) -> None:
        documents = [list(map(str, analyzer.stems(text))) for text in texts]
        self._document_count, self._index = len(texts), bm25s.BM25()
        self._vocabulary = {token for document in documents for token in document}
        if self._vocabulary:
            self._index.index(documents, show_progress=False)

    def compute_scores(self, stems: Sequence[int]) -> Array:
        tokens = [token for token in map(str, stems) if token in self._vocabulary]
        scores: Array = self._index.get_scores(tokens) if tokens else np.zeros(self._document_count)
        return scores


def compute_query_metrics(scores: Array, clicks: Counter[int]) -> tuple[float, float, float]:
    """Return one query's NDCG@10, MRR@10, and 1 if no document matches it, else 0.

    A document's gain is its click count. MRR is the mean over clicks, of the clicked document.

    >>> [round(x, 3) for x in compute_query_metrics(np.array([2, 1, 0]), Counter({1: 1}))]
    [0.631, 0.5, 0.0]
    """
    matches = np.flatnonzero(scores > 0)
    ranked = matches[np.argsort(-scores[matches], kind="stable")[:DEFAULT_DEPTH]]
    gains = np.array([clicks[index] for index in ranked.tolist()], float)
    ideal_gains = sorted(clicks.values(), reverse=True)[:DEFAULT_DEPTH]
    ndcg = gains @ _DISCOUNTS[: len(gains)] / (ideal_gains @ _DISCOUNTS[: len(ideal_gains)])
    mrr = (gains / np.arange(1, len(gains) + 1)).sum() / clicks.total()
    return float(ndcg), float(mrr), float(not len(matches))


class Estimate(Struct):
    mean: float
    # Half the width of its 95% confidence interval.
    margin: float


def estimate_mean(values: Array, weights: Array) -> Estimate:
    """Return the weighted mean of one value per query, with a cluster-robust interval.

    The clicks of one query share a ranking, so they are not independent samples.
    """
    mean = np.average(values, weights=weights)
    residuals = weights * (values - mean) / weights.sum()
    variance = residuals @ residuals * len(values) / (len(values) - 1)
    return Estimate(float(mean), 1.96 * float(np.sqrt(variance)))

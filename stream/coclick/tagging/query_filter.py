"""Leaving out the queries that characterise nothing, though many people typed them."""

import re
from collections.abc import Sequence

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import lengths_to_offsets
from coclick.events.identity import hash_query
from coclick.signals.batch import Batch
from coclick.similarity.queries import PublicQuery
from coclick.tagging.related_videos import compute_content_similarities

# A query is vague if its clicks are spread over so many videos, none has this share of them, and
# the most clicked are no more alike than this, in words, meaning or tags: "xbox" on an Xbox shop.
_MANY_VIDEOS, _LEADING_SHARE, _ALIKE = 8, 0.6, 0.06
_VIDEOS_COMPARED = 12
# What a campaign's link puts in the search box: outlet_center_new_arrivals.
_MACHINE_MADE = re.compile(r"\S*(?:\w_\w|\w=\w|://)\S*")


def filter_informative_queries(batch: Batch) -> list[list[PublicQuery]]:
    """The batch's queries, less vague ones and campaign strings."""
    catalogue = batch.catalogue
    vague = _vague(
        batch,
        list({query.text for each in batch.queries for query in each if query.is_characteristic}),
    )

    def tells(query: PublicQuery, slot: int) -> bool:
        if _MACHINE_MADE.fullmatch(query.text):
            # Unless it is what the video is about, as unique_ptr may be.
            return set(catalogue.analyzer.stems(query.text)) <= set(catalogue.texts.words[slot])
        return query.text not in vague

    each = zip(batch.slots.tolist(), batch.queries, strict=True)
    return [[query for query in queries if tells(query, slot)] for slot, queries in each]


def _vague(batch: Batch, texts: Sequence[str]) -> set[str]:
    catalogue, keys = batch.catalogue, np.array(list(map(hash_query, texts)), np.int64)
    edges = batch.graph.read_context_edges(keys)
    slots = catalogue.slots.find(edges.peers)
    clicks = sparse.build_matrix(edges.offsets, slots, edges.weights, len(catalogue))
    # Videos of which nothing is known cannot show that they are unlike.
    described = (slots >= 0) & catalogue.visible[slots] & (catalogue.texts.words.lengths[slots] > 0)
    totals = sparse.sum_rows(clicks)
    most = sparse.top_k(
        sparse.filter_entries(clicks, described), _VIDEOS_COMPARED, keys, catalogue.keys
    )
    spread = [
        row
        for row in np.flatnonzero(np.diff(most.indptr) >= _MANY_VIDEOS).tolist()
        if most.data[most.indptr[row]] <= _LEADING_SHARE * totals[row]
    ]
    if not spread:
        return set()
    each = [
        most.indptr[row] + np.array(np.triu_indices(most.indptr[row + 1] - most.indptr[row], 1))
        for row in spread
    ]
    (firsts, seconds), starts = (
        np.hstack(each),
        lengths_to_offsets([pairs.shape[1] for pairs in each])[:-1],
    )
    weights = np.sqrt(most.data[firsts] * most.data[seconds])
    cosines = compute_content_similarities(batch, most.indices[firsts], most.indices[seconds])
    means = np.add.reduceat(cosines * weights, starts, axis=1) / np.add.reduceat(weights, starts)
    return {texts[row] for row in np.compress(means.max(axis=0) < _ALIKE, spread)}

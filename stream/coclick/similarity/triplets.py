"""Training triplets mined from clicks: a context, a positive video and a less-clicked negative."""

from dataclasses import dataclass

import numpy as np

from coclick.arrays.jit import compiled
from coclick.arrays.keys import hash_keys
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.types import Array
from coclick.similarity.graph import Edges

_HOLDOUT_MODULUS = 20


def is_held_out(contexts: Array, videos: Array) -> Array:
    """Return a mask of the validation pairs. A hash selects them, so the split is stable."""
    mask: Array = hash_keys(contexts ^ videos) % _HOLDOUT_MODULUS == 0
    return mask


@dataclass(frozen=True)
class Preferences:
    """Click edges grouped by context, in descending order of weight within each context."""

    contexts: Array
    videos: Array
    weights: Array
    # For each edge, the range of its context's edges that have a strictly lower weight.
    negatives_start: Array
    negatives_end: Array

    @classmethod
    def from_edges(cls, edges: Edges) -> Preferences:
        contexts = offsets_to_row_indices(edges.offsets)
        sort_keys = (contexts << 32) - edges.weights.astype(np.int64)
        order = np.argsort(sort_keys, kind="stable")
        sort_keys = sort_keys[order]
        negatives_start = np.searchsorted(sort_keys, sort_keys, side="right")
        videos, weights = edges.peers[order], edges.weights[order]
        return cls(contexts, videos, weights, negatives_start, edges.offsets[contexts + 1])

    def sample_negative_edges(self, edges: Array, random: np.random.Generator) -> Array:
        """For each edge index, sample a lower-weight edge of the same context, or -1 if none."""
        starts = self.negatives_start[edges]
        counts = self.negatives_end[edges] - starts
        sampled = starts + (random.random(len(edges)) * counts).astype(np.int64)
        return np.where(counts > 0, sampled, -1)


def sample_co_clicked(
    edges: Edges, contexts: Array, videos: Array, random: np.random.Generator
) -> Array:
    """For each pair, sample the key of another video in the same context, or 0 if there is none.

    `contexts` holds row indices of `edges`, and `videos` holds keys.
    """
    starts, degrees = edges.offsets[contexts], np.diff(edges.offsets)[contexts]
    peers = np.append(edges.peers, 0)
    sampled = peers[starts + (random.random(len(videos)) * (degrees - 1)).astype(np.int64)]
    # The last edge is never drawn, and replaces a draw of the video itself.
    sampled = np.where(sampled == videos, peers[starts + degrees - 1], sampled)
    return np.where(degrees > 1, sampled, 0)


def sample_negatives(
    edges: Edges, contexts: Array, videos: Array, random: np.random.Generator
) -> Array:
    """For each pair, sample the key of a less-clicked video in the same context, or 0 if none.

    `contexts` holds row indices of `edges`, and `videos` holds keys.
    """
    draws = random.random(len(videos))
    return _select_negatives(edges.offsets, edges.peers, edges.weights, contexts, videos, draws)


@compiled
def _select_negatives(
    offsets: Array, peers: Array, weights: Array, contexts: Array, videos: Array, draws: Array
) -> Array:
    negatives = np.zeros(len(videos), np.int64)
    for pair in range(len(videos)):
        start, end = offsets[contexts[pair]], offsets[contexts[pair] + 1]
        positive_weight = candidate_count = 0
        for edge in range(start, end):
            positive_weight += weights[edge] * (peers[edge] == videos[pair])
        for edge in range(start, end):
            candidate_count += weights[edge] < positive_weight
        remaining = int(draws[pair] * candidate_count)
        for edge in range(start, end if candidate_count else start):
            remaining -= weights[edge] < positive_weight
            if remaining < 0:
                negatives[pair] = peers[edge]
                break
    return negatives

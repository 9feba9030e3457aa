"""Ridge regression of a video on its nearest tagged videos. The coefficients weight their votes.

Unlike in a similarity-weighted vote, ten copies of one video count about once, and a neighbour
that is redundant given the others gets a zero or negative weight.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.jit import compiled
from coclick.arrays.keys import factorize_ids
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.signals.pairs import Pairs
from coclick.signals.protocol import Signal, Source, Voter
from coclick.signals.votes import find_top_voters

_MAX_NEIGHBOURS = 80
# Includes a column for the right-hand side, and is a multiple of the SIMD width.
_PADDED_WIDTH = _MAX_NEIGHBOURS // 32 * 32 + 32
# The ridge penalty λ: for words alone, and for words, embeddings and clicks combined.
_WORDS_PENALTY, _COMBINED_PENALTY = 0.7, 2.0
# Small enough for the groups' embeddings to stay in the CPU cache.
_GROUP_BATCH_SIZE = 8


class LocalRidgeSignal(Signal):
    name = "ridge"
    depends_on = frozenset({Source.TEXT, Source.CLICKS})
    search_spaces = ("cosine", "psvs")

    @cached_property
    def _weights(self) -> dict[str, Matrix]:
        """The coefficients as videos × slots, for "words" alone and for "all" the evidence."""
        batch, keys = self.batch, self.batch.catalogue.keys
        clicks = batch.co_clicked_voters
        pooled = sparse.weighted_sum(
            (1, batch.find_nearest("cosine")), (0.7, clicks), (0.1, batch.find_nearest("psvs"))
        )
        neighbours = sparse.top_k(pooled, _MAX_NEIGHBOURS, keys[batch.slots], keys)
        videos = offsets_to_row_indices(neighbours.indptr)
        members = 1 + np.arange(neighbours.nnz) - neighbours.indptr[videos]

        # A group is a video and then its neighbours, as indices into `slots`, padded with -1.
        slots, rows = factorize_ids(np.concatenate([batch.slots, neighbours.indices]))
        groups = np.full((len(batch.slots), 1 + _MAX_NEIGHBOURS), -1)
        groups[:, 0], groups[videos, members] = np.split(rows, [len(batch.slots)])
        words = batch.indexes.compute_vectors("cosine", slots)
        columns = factorize_ids(words.indices)[1]
        word_grams = _compute_gram_matrices(groups, words.indptr, columns, words.data)
        combined_grams = _add_embedding_grams(word_grams, batch.get_video_embeddings(slots), groups)
        combined_grams[videos, members, 0] += sparse.gather_values(clicks, neighbours)
        sizes = np.diff(neighbours.indptr)
        return {
            name: sparse.with_values(neighbours, _solve_ridge(grams, sizes, np.float32(penalty)))
            for name, grams, penalty in (
                ("words", word_grams, _WORDS_PENALTY),
                ("all", combined_grams, _COMBINED_PENALTY),
            )
        }

    @cached_property
    def _votes(self) -> dict[str, Matrix]:
        return {
            name: sparse.multiply_by_fetched_rows(weights, self.batch.catalogue.build_tag_matrix)
            for name, weights in self._weights.items()
        }

    def candidates(self) -> list[Matrix]:
        return [self._votes["all"]]

    def features(self, pairs: Pairs) -> dict[str, Array]:
        votes = {name: pairs.get_values(matrix) for name, matrix in self._votes.items()}
        return {name: np.sign(values) * np.sqrt(np.abs(values)) for name, values in votes.items()}

    def support(self, pairs: Pairs) -> Array:
        return np.asarray(pairs.get_values(self._votes["all"]).clip(0, 1) / 2)

    def explain(self, tag: int) -> Iterator[Voter]:
        return find_top_voters(tag, self._weights["all"], self.batch.catalogue, self.name)


def _add_embedding_grams(word_grams: Array, embeddings: Array, groups: Array) -> Array:
    """Return `word_grams` plus half of each group's embedding Gram matrix. Mutates `embeddings`."""
    grams = np.empty_like(word_grams)
    embeddings *= np.float32(0.5**0.5)
    for start in range(0, len(groups), _GROUP_BATCH_SIZE):
        chunk = slice(start, start + _GROUP_BATCH_SIZE)
        vectors = embeddings[groups[chunk]]
        np.matmul(vectors, vectors.transpose(0, 2, 1), out=grams[chunk])
    grams += word_grams
    return grams


@compiled
def _solve_ridge(grams: Array, sizes: Array, penalty: np.float32) -> Array:
    """Regress each group's first member on its other `sizes` members. Concatenate the coefficients.

    Uses a Cholesky factorization, with the right-hand side as the matrix's last column.
    """
    weights, offset = np.empty(sizes.sum(), np.float32), 0
    upper = np.zeros((_MAX_NEIGHBOURS + 3, _PADDED_WIDTH), np.float32)
    row = np.zeros(_PADDED_WIDTH, np.float32)
    for group, size in enumerate(sizes):
        upper[:] = 0
        for pivot in range(size):
            for column in range(size):
                row[column] = grams[group, 1 + pivot, 1 + column]
            row[pivot] += penalty
            row[size:] = 0
            row[size] = grams[group, 1 + pivot, 0]
            # Full-width rows, unrolled by four, so that the loop vectorizes.
            for k in range(0, pivot, 4):
                a, b = upper[k, pivot], upper[k + 1, pivot]
                c, d = upper[k + 2, pivot], upper[k + 3, pivot]
                for column in range(_PADDED_WIDTH):
                    partial_sum = a * upper[k, column] + b * upper[k + 1, column]
                    row[column] -= partial_sum + c * upper[k + 2, column] + d * upper[k + 3, column]
            scale = np.float32(1) / np.sqrt(row[pivot])
            for column in range(_PADDED_WIDTH):
                upper[pivot, column] = row[column] * scale if column >= pivot else 0
        solution = weights[offset : offset + size]
        for pivot in range(size - 1, -1, -1):
            residual = upper[pivot, size]
            for solved in range(np.uint64(pivot + 1), np.uint64(size)):
                residual -= upper[pivot, solved] * solution[solved]
            solution[pivot] = residual / upper[pivot, pivot]
        offset += size
    return weights


@compiled
def _compute_gram_matrices(groups: Array, offsets: Array, columns: Array, values: Array) -> Array:
    """Return groups × members × members: the dot products of each group's CSR rows.

    Each column has a linked list of the members seen so far, so only shared columns are multiplied.
    """
    grams = np.zeros((*groups.shape, groups.shape[1]), np.float32)
    capacity = 0
    for row in range(len(offsets) - 1):
        capacity = max(capacity, groups.shape[1] * (offsets[row + 1] - offsets[row]))
    heads = np.full(len(columns), -1, np.int64)
    previous, members = np.empty(capacity, np.int64), np.empty(capacity, np.int32)
    weights = np.empty(capacity, np.float32)
    for group in range(len(groups)):
        # Node ids increase across groups, so a node below `base` is stale and needs no reset.
        base = node = group * capacity
        for member, row in enumerate(groups[group]):
            if row < 0:
                break
            for entry in range(offsets[row], offsets[row + 1]):
                previous[node - base], heads[columns[entry]] = heads[columns[entry]], node
                members[node - base], weights[node - base] = member, values[entry]
                other, node = node - base, node + 1
                while other >= 0:
                    grams[group, member, members[other]] += values[entry] * weights[other]
                    other = previous[other] - base
            for other in range(member):
                grams[group, other, member] = grams[group, member, other]
    return grams

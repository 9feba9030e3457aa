"""The weighted tag votes of each video's neighbours."""

from functools import partial

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.catalogue.videos import Catalogue
from coclick.signals.pairs import Pairs


class VoteTally:
    """A tagged neighbour votes on every tag, and a reviewed one only on its judged tags.

    `tagged` and `reviewed` are similarities, videos × slots, and a vote's weight is
    `similarity ** power`, divided by the number of neighbours that share it, `bloc_sizes`.
    `shares`, videos × tags, is the fraction of the weight in favour.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        tagged: Matrix,
        bloc_sizes: Array,
        reviewed: Matrix | None,
        power: int,
    ) -> None:
        weights = sparse.with_values(tagged, tagged.data**power / bloc_sizes)
        self._tagged_weights = sparse.sum_rows(weights)
        self._verdict_weights: Matrix | None = None
        self.shares = sparse.multiply_by_fetched_rows(
            sparse.divide_rows(weights, self._tagged_weights), catalogue.build_tag_matrix
        )
        if reviewed is not None:
            self._add_verdict_votes(catalogue, sparse.with_values(reviewed, reviewed.data**power))

    def _add_verdict_votes(self, catalogue: Catalogue, weights: Matrix) -> None:
        """Raise `shares` by acceptances, which rejections can only offset.

        Lowering a score is left to `VerdictCalibrator`, which knows if a rejection was unexpected.
        """
        accepted, rejected = (
            sparse.multiply_by_fetched_rows(weights, partial(catalogue.build_tag_matrix, tags=tags))
            for tags in (catalogue.accepted, catalogue.rejected)
        )
        pairs = sparse.weighted_sum((1, self.shares), (1, accepted))
        old_shares, accept_weight, reject_weight = (
            sparse.gather_values(matrix, pairs) for matrix in (self.shares, accepted, rejected)
        )
        tagged_weight = self._tagged_weights[offsets_to_row_indices(pairs.indptr)]
        total_weight = np.maximum(tagged_weight + accept_weight + reject_weight, 1e-30)
        new_shares = (old_shares * tagged_weight + accept_weight) / total_weight
        is_raised = (accept_weight > 0) & (new_shares > old_shares)
        self.shares = sparse.with_values(pairs, np.where(is_raised, new_shares, old_shares))
        self._verdict_weights = sparse.with_values(
            pairs, (accept_weight + reject_weight) * is_raised
        )

    def get_total_weight(self, pairs: Pairs) -> Array:
        """Return the total weight of the votes on each pair, for and against."""
        weights: Array = self._tagged_weights.astype(np.float32)[pairs.rows]
        if self._verdict_weights is None:
            return weights
        return weights + pairs.get_values(self._verdict_weights)

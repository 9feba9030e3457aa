"""The blend's uncorrected scores for the pairs that had verdicts when it was fitted."""

from dataclasses import dataclass, field

import numpy as np

from coclick.arrays.keys import hash_keys, lookup_sorted
from coclick.arrays.types import Array, Keys, Slots
from coclick.catalogue.videos import Catalogue


@dataclass(frozen=True)
class JudgedPairScores:
    # Sorted results of `compute_pair_keys`.
    pairs: Keys = field(default_factory=lambda: np.zeros(0, np.int64))
    scores: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    calibrated: Array = field(default_factory=lambda: np.zeros(0, bool))

    def get_scores(
        self, catalogue: Catalogue, slots: Slots, tags: Array
    ) -> tuple[Array, Array, Array]:
        """Return `(is_scored, scores, calibrated)` for each pair. An unscored pair has score 0."""
        keys = compute_pair_keys(catalogue, slots, tags)
        is_scored, scores, calibrated = (
            lookup_sorted(self.pairs, column, keys)
            for column in (np.ones(len(self.pairs), bool), self.scores, self.calibrated)
        )
        return is_scored, scores.astype(float), calibrated


def compute_pair_keys(catalogue: Catalogue, slots: Slots, tags: Array) -> Keys:
    """Return a hash of each (video, tag) pair that is the same in every process."""
    return np.asarray(hash_keys(catalogue.keys[slots]) ^ catalogue.vocabulary.keys[tags])

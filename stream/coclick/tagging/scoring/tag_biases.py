"""Per-tag biases, for tags that are listed more or less often than the network predicts.

Neighbours predict a film's actors or studio poorly. Such a tag gets a negative bias where nothing
mentions it, and a separate bias for direct evidence: its name in the text or queries.
"""

from dataclasses import dataclass

from coclick.arrays.keys import lookup_sorted
from coclick.arrays.types import Array, Keys


def compute_bias_keys(tags: Keys, is_direct: Array) -> Keys:
    return 2 * tags + is_direct


@dataclass(frozen=True)
class TagBiases:
    # Sorted results of `compute_bias_keys`, and the bias of each.
    keys: Keys
    shifts: Array

    def __call__(self, tags: Keys, is_direct: Array) -> Array:
        """Return the bias to add to each pair's logit."""
        return lookup_sorted(self.keys, self.shifts, compute_bias_keys(tags, is_direct))

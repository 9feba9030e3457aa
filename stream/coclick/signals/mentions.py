"""Base class of the signals that match a tag's name, and learn each tag's match precision."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.signals.group_tally import fit_tally, look_up_tally
from coclick.signals.pairs import Pairs
from coclick.signals.protocol import Signal, SignalParameters


class MentionSignal(Signal):
    """Subclasses implement `find_mentions`.

    Precision varies by tag: "Halo" in a title nearly always implies the tag, and "new" seldom does.
    """

    is_direct = True

    @abstractmethod
    def find_mentions(self) -> Matrix:
        """Return videos × tags: positive where the tag's words occur as a phrase."""

    @cached_property
    def mentions(self) -> Matrix:
        return self.find_mentions()

    def learn(self) -> SignalParameters:
        return self._fit_precision("mentions", self.mentions)

    def _fit_precision(self, name: str, mentions: Matrix) -> dict[str, Array]:
        """Tally, for each tag, the groups that mention it and those of them that list it."""
        batch, catalogue = self.batch, self.batch.catalogue
        is_listed = sparse.gather_values(catalogue.build_tag_matrix(batch.slots), mentions) > 0
        groups = batch.groups[offsets_to_row_indices(mentions.indptr)]
        return fit_tally(name, catalogue.vocabulary.keys[mentions.indices], groups, is_listed)

    def _compute_precision(self, name: str, pairs: Pairs, mask: Array) -> dict[str, Array]:
        """Return the features of the tally `name` for the pairs in `mask`, and 0 for the rest."""
        counts = np.zeros((len(pairs), 2))
        if self.parameters:
            keys, groups = pairs.tag_keys[mask], pairs.groups[mask]
            counts[mask] = look_up_tally(self.parameters, name, keys, groups)
        mention_counts, hit_counts = counts.T
        return {
            f"{name} precision": mask * np.sqrt((hit_counts + 0.2) / (mention_counts + 2)),
            f"{name} count": np.log1p(mention_counts),
        }

    def candidates(self) -> list[Matrix]:
        return [sparse.with_values(self.mentions, 0.2 + 0.1 * np.log1p(self._group_counts))]

    @cached_property
    def _group_counts(self) -> Array:
        rows = offsets_to_row_indices(self.mentions.indptr)
        return self.batch.count_other_groups(rows, self.mentions.indices)

    def features(self, pairs: Pairs) -> dict[str, Array]:
        strength = pairs.get_values(self.mentions)
        precision = self._compute_precision("mentions", pairs, strength > 0)
        return {"phrase": np.sqrt(strength), **precision}

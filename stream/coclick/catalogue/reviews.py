"""Editors' verdicts and rejected tags for each video."""

from collections.abc import Mapping, Sequence
from heapq import nlargest

import numpy as np

from coclick.arrays.types import Slots
from coclick.catalogue.vocabulary import Vocabulary
from coclick.events.records import Verdict

# Precision is estimated from at most this many verdicts on randomly sampled suggestions.
_MAX_SAMPLED_VERDICTS = 400


class Reviews:
    """The current verdicts and the `rejected_tags` field of each video, by slot."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        # Slot -> tag id -> latest verdict. Cleared verdicts are omitted.
        self.verdicts: dict[int, Mapping[int, Verdict]] = {}
        self.rejected_tags: dict[int, list[int]] = {}
        # Incremented whenever `verdicts` or `rejected_tags` changes.
        self.revision = 0

    def __bool__(self) -> bool:
        return bool(self.verdicts or self.rejected_tags)

    def __contains__(self, slot: int) -> bool:
        return slot in self.verdicts or slot in self.rejected_tags

    def set_review(
        self, slot: int, verdicts: Sequence[Verdict], rejected_tags: Sequence[str]
    ) -> None:
        """Replace the video's verdicts and rejected tags. `verdicts` must be oldest first."""
        add, canonicalize = self._vocabulary.add, self._vocabulary.canonicalize
        previous = self.rejected_tags.pop(slot, None), self.verdicts.pop(slot, None)
        if rejected_tags:
            self.rejected_tags[slot] = list(map(add, rejected_tags))
        latest = {canonicalize(verdict.tag): verdict for verdict in verdicts}.values()
        current = {add(verdict.tag): verdict for verdict in latest if verdict.verdict != "clear"}
        if current:
            self.verdicts[slot] = current
        self.revision += previous != (self.rejected_tags.get(slot), self.verdicts.get(slot))

    def get_slots(self) -> Slots:
        return np.array(sorted(self.verdicts.keys() | self.rejected_tags.keys()), np.int32)

    def get_sampled_pairs(self) -> list[tuple[int, int]]:
        """Return `(slot, tag)` of the latest verdicts on randomly sampled suggestions."""
        sampled = (
            (verdict.time or 0, verdict.video, verdict.tag, slot, tag)
            for slot, verdicts in self.verdicts.items()
            for tag, verdict in verdicts.items()
            if verdict.sampled
        )
        return [(slot, tag) for *_, slot, tag in nlargest(_MAX_SAMPLED_VERDICTS, sampled)]

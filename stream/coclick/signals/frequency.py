"""The number of other videos and groups that have the tag."""

import numpy as np

from coclick.arrays.types import Array
from coclick.signals.pairs import Pairs
from coclick.signals.protocol import Signal


class TagFrequencySignal(Signal):
    name = "frequency"
    depends_on = frozenset()

    def features(self, pairs: Pairs) -> dict[str, Array]:
        batch = self.batch
        return {
            "groups": np.log1p(batch.count_other_groups(pairs.rows, pairs.tags)),
            # The count includes the video's channel, so `SameChannelSignal` has it for the others.
            "videos": np.log1p(pairs.other_video_counts) * ~batch.is_grouped[pairs.rows],
        }

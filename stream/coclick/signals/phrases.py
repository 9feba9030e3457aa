"""Where and how a tag's name stands in the title or a query, in a catalogue that tags phrases."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from coclick.arrays.keys import lookup_sorted
from coclick.arrays.types import Array
from coclick.signals.pairs import Pairs
from coclick.signals.phrase_table import PhraseTable
from coclick.signals.protocol import Note, Signal, SignalParameters, Source

_PROBE_SIZE = 1000
# A vocabulary is open if this fraction of the videos list a phrase that no other group uses.
MIN_NOVEL_FRACTION = 0.04
_PAIR_FEATURES = (
    *("segment", "opens segment", "closes segment", "segments before", "enclosed", "capitalized"),
    *("start rate", "end rate", "rate after previous", "rate before next", "inside known tag"),
)


class PhraseSignal(Signal):
    """Also provides the phrases that are not tags yet, which the blend scores separately."""

    name = "phrases"
    depends_on = frozenset({Source.TEXT, Source.QUERIES, Source.MODEL})

    def learn(self) -> SignalParameters:
        """Return no parameters, which disables the signal, if the vocabulary is closed."""
        probe = PhraseTable(replace(self.batch, slots=self.batch.slots[:_PROBE_SIZE]))
        novel_rows = np.unique(probe.rows[probe.is_listed & probe.is_novel])
        if len(novel_rows) <= MIN_NOVEL_FRACTION * min(len(self.batch.slots), _PROBE_SIZE):
            return {}
        return self.table.fit_tallies()

    @cached_property
    def table(self) -> PhraseTable:
        return PhraseTable(self.batch)

    @cached_property
    def phrase_features(self) -> dict[str, Array]:
        """The features of every phrase in `table`. Needs parameters."""
        return self.table.compute_features(self.parameters)

    def features(self, pairs: Pairs) -> dict[str, Array]:
        values = np.zeros((1 + len(_PAIR_FEATURES), len(pairs)), np.float32)
        if self.parameters:
            table = self.table
            known = np.flatnonzero(table.tags >= 0)
            # A phrase that occurs twice is described by its first occurrence.
            cells, first = np.unique(table.rows[known] << 32 | table.tags[known], return_index=True)
            indices = (
                lookup_sorted(
                    cells, known[first] + 1, pairs.rows.astype(np.int64) << 32 | pairs.tags
                )
                - 1
            )
            values[0] = is_phrase = indices >= 0
            for row, name in enumerate(_PAIR_FEATURES, 1):
                values[row, is_phrase] = self.phrase_features[name][indices[is_phrase]]
        return dict(zip(("phrase", *_PAIR_FEATURES), values, strict=True))

    def explain(self, tag: int) -> Iterator[Note]:
        if self.parameters and (self.table.is_novel & (self.table.tags == tag)).any():
            yield Note(self.name, "a new tag: this catalogue often lists phrases like this one")

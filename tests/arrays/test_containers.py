"""Model-based tests of the growable containers against a plain list and a plain dict."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from coclick.arrays.ragged import RaggedArray
from coclick.arrays.slots import SlotTable

ITEMS = st.lists(st.integers(0, 2**32 - 1), max_size=12)
KEYS = st.one_of(
    st.integers(0, 2**62 - 1),
    st.integers(0, 40),
    # These all hash to the last bucket, so that probing must wrap around.
    st.integers(0, 40).map(lambda number: number << 40 | 0xFFFFF),
)


class RaggedArrayMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ragged, self.lists, self.copies = RaggedArray(), [], []
        self.take_snapshot()

    @rule(row=st.integers(0, 5) | st.integers(0, 70), items=ITEMS)
    def set_row(self, row, items):
        self.ragged[row] = items
        self.lists += [[]] * (row + 1 - len(self.lists))
        self.lists[row] = items

    @rule(changes=st.dictionaries(st.integers(0, 5) | st.integers(0, 70), ITEMS, max_size=5))
    def put_rows(self, changes):
        self.ragged.put(np.array(list(changes), np.int32), list(changes.values()))
        self.lists += [[]] * (max(changes, default=-1) + 1 - len(self.lists))
        for row, items in changes.items():
            self.lists[row] = items

    @rule()
    def take_snapshot(self):
        self.snapshot = self.ragged.snapshot(), list(self.lists)

    @invariant()
    def snapshot_never_changes(self):
        ragged, lists = self.snapshot
        assert [ragged[row] for row in range(len(ragged))] == lists

    @precondition(lambda self: self.lists)
    @rule(data=st.data())
    def gather(self, data):
        rows = data.draw(st.lists(st.integers(0, len(self.lists) - 1)))
        offsets, items = self.ragged.gather(np.array(rows, np.int32))
        assert np.diff(offsets).tolist() == [len(self.lists[row]) for row in rows]
        self.copies.append((items, [item for row in rows for item in self.lists[row]]))

    @invariant()
    def rows_match_the_model(self):
        assert [self.ragged[row] for row in range(len(self.lists))] == self.lists
        assert self.ragged.lengths[: len(self.lists)].tolist() == list(map(len, self.lists))

    @invariant()
    def gathered_copies_never_change(self):
        assert all(items.tolist() == expected for items, expected in self.copies)


class SlotTableMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.table, self.slots = SlotTable(), {}

    @rule(keys=st.lists(KEYS, max_size=30))
    def add(self, keys):
        expected = [self.slots.setdefault(key, len(self.slots)) for key in keys]
        assert self.table.add(keys).tolist() == expected

    @rule(keys=st.lists(KEYS))
    def find(self, keys):
        assert self.table.find(keys).tolist() == [self.slots.get(key, -1) for key in keys]

    @invariant()
    def keys_keep_their_slots(self):
        assert (len(self.table), self.table.keys.tolist()) == (len(self.slots), list(self.slots))
        assert self.table.find(self.table.keys).tolist() == list(self.slots.values())


TestRaggedArray, TestSlotTable = RaggedArrayMachine.TestCase, SlotTableMachine.TestCase


def test_repeatedly_replacing_rows_uses_bounded_memory():
    ragged = RaggedArray()
    for iteration in range(2000):
        ragged[iteration % 3] = [iteration] * 10
    assert len(ragged._items) < 200

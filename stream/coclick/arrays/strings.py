"""String columns that store no Python object per row."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

import numpy as np

from coclick.arrays.ragged import RaggedArray, lengths_to_offsets
from coclick.arrays.types import Array


class BytesColumn:
    """A byte string per row."""

    def __init__(self) -> None:
        self._bytes = RaggedArray(np.uint8)

    def __len__(self) -> int:
        return len(self._bytes)

    def __getitem__(self, row: int) -> bytes:
        return self._bytes.view(row).tobytes()

    def gather(self, rows: Array) -> list[bytes]:
        offsets, items = self._bytes.gather(rows)
        joined = items.tobytes()
        return [joined[start:end] for start, end in pairwise(offsets.tolist())]

    def put(self, rows: Array, values: Sequence[bytes]) -> None:
        joined = np.frombuffer(b"".join(values), np.uint8)
        self._bytes.put_packed(rows, lengths_to_offsets(list(map(len, values))), joined)


class StringColumn:
    """A string per row, stored as UTF-8.

    >>> titles = StringColumn()
    >>> titles.put(np.array([1, 0]), ["Amélie", "Up"])
    >>> list(titles)
    ['Up', 'Amélie']
    """

    def __init__(self) -> None:
        self._bytes = BytesColumn()

    def __getitem__(self, row: int) -> str:
        return self._bytes[row].decode()

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self._bytes)))

    def put(self, rows: Array, texts: Sequence[str]) -> None:
        self._bytes.put(rows, list(map(str.encode, texts)))


class StringListColumn:
    """A list of strings per row, dictionary-encoded."""

    def __init__(self) -> None:
        self._code_by_value: dict[str, int] = {}
        self.values: list[str] = []
        # Each row's strings, as indices into `values`.
        self.codes = RaggedArray()

    def __getitem__(self, row: int) -> tuple[str, ...]:
        return tuple(map(self.values.__getitem__, self.codes[row]))

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return map(self.__getitem__, range(len(self.codes)))

    def gather_flat(self, rows: Array) -> list[str]:
        """Return the strings of `rows`, concatenated."""
        return list(map(self.values.__getitem__, self.codes.gather(rows)[1].tolist()))

    def put(self, rows: Array, lists: Sequence[Collection[str]]) -> None:
        for text in {text for texts in lists for text in texts if text not in self._code_by_value}:
            self._code_by_value[text] = len(self.values)
            self.values.append(text)
        self.codes.put(rows, [[self._code_by_value[text] for text in texts] for texts in lists])

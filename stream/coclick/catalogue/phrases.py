"""Vectorized search for tags whose words occur consecutively in a text."""

from collections.abc import Sequence

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.keys import sort_unique
from coclick.arrays.ragged import RaggedArray, lengths_to_offsets, offsets_to_row_indices
from coclick.arrays.slots import SlotTable
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array

_HASH_MULTIPLIER, _HASH_MASK = 0x2545F4914F6CDD1D, 2**62 - 1


class PhraseMatcher:
    """A hashed trie: it stores every prefix of every phrase, so a match stops at the first miss."""

    def __init__(self) -> None:
        self._prefixes = SlotTable()
        # For each prefix, the tags whose complete phrase it is.
        self._tags = RaggedArray()

    def add(self, words: Sequence[int], tag: int) -> None:
        hashes, previous_size = [0], len(self._prefixes)
        for word in words:
            hashes.append((hashes[-1] + word + 1) * _HASH_MULTIPLIER & _HASH_MASK)
        if prefix_ids := self._prefixes.add(hashes[1:]).tolist():
            for prefix_id in range(previous_size, len(self._prefixes)):
                self._tags[prefix_id] = ()
            if tag not in (tags := self._tags[prefix_ids[-1]]):
                self._tags[prefix_ids[-1]] = [*tags, tag]

    def find(self, offsets: Array, words: Array, tag_count: int) -> Matrix:
        """Return texts × tags, 1 for a match. Text i is `words[offsets[i]:offsets[i + 1]]`.

        >>> matcher = PhraseMatcher()
        >>> matcher.add([7, 8], tag=0)
        >>> matcher.add([8], tag=1)
        >>> matcher.find(np.array([0, 3, 5]), np.array([7, 8, 7, 8, 7]), 2).toarray().tolist()
        [[1.0, 1.0], [0.0, 1.0]]
        """
        text_indices, matches = offsets_to_row_indices(offsets), [np.zeros(0, np.int64)]
        # One candidate starts at every word. Each iteration extends the survivors by one word.
        positions, hashes = np.arange(len(words)), np.zeros(len(words), np.int64)
        while len(positions):
            hashes = (hashes + words[positions] + 1) * _HASH_MULTIPLIER & _HASH_MASK
            prefix_ids = self._prefixes.find(hashes)
            is_prefix = prefix_ids >= 0
            positions, hashes = positions[is_prefix], hashes[is_prefix]
            tag_offsets, tags = self._tags.gather(prefix_ids[is_prefix])
            texts = text_indices[positions]
            matches.append(texts[offsets_to_row_indices(tag_offsets)] << 32 | tags)
            has_next_word = positions + 1 < offsets[texts + 1]
            positions, hashes = positions[has_next_word] + 1, hashes[has_next_word]
        pairs = sort_unique(*matches)
        lengths = np.bincount(pairs >> 32, minlength=len(offsets) - 1)
        return sparse.build_matrix(lengths_to_offsets(lengths), pairs & 0xFFFFFFFF, 1.0, tag_count)

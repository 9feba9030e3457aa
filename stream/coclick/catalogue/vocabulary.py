"""The tag vocabulary: each tag's id, video count, spellings and text features."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import RaggedArray, ensure_capacity, lengths_to_offsets
from coclick.arrays.slots import SlotTable
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Keys
from coclick.catalogue.concepts import Concept, compute_ancestors
from coclick.catalogue.embeddings import EmbeddingTable, Encoder
from coclick.catalogue.phrases import PhraseMatcher
from coclick.catalogue.tag_identity import TagResolver, normalize_spelling
from coclick.events.identity import hash_query
from coclick.events.text import Analyzer, hash_word


class Vocabulary:
    """Assigns consecutive, process-local ids to tags: one per canonical name of `TagResolver`."""

    def __init__(
        self,
        analyzer: Analyzer,
        encoder: Encoder,
        concepts: Sequence[Concept],
        aliases: Mapping[str, str],
    ) -> None:
        concept_tags = [concept.tag for concept in concepts]
        parents = [parent for concept in concepts for parent in concept.parents]
        synonyms = {synonym: concept.tag for concept in concepts for synonym in concept.synonyms}
        aliases = {**synonyms, **aliases}

        self._analyzer = analyzer
        self._resolver = TagResolver(analyzer.language, concept_tags, aliases)
        self._keys = SlotTable()
        # Each tag's normalized spelling that best separates its words: "sci fi", not "scifi".
        self.names: list[str] = []
        # The number of visible videos on which each tag is trusted.
        self.video_counts: Array = np.zeros(0, np.int32)
        # Over those videos, the sums of the channel keys and of their squares, modulo 2⁶⁴.
        self._channel_sums: Array = np.zeros(0, np.int64)
        self._channel_square_sums: Array = np.zeros(0, np.int64)
        self.words, self.stems = RaggedArray(), RaggedArray()
        self.embeddings = EmbeddingTable(encoder)
        self._phrases = PhraseMatcher()
        self._ids_by_canonical_name: dict[str, int] = {}
        self._ids_by_spelling: dict[str, int] = {}
        self._ids_by_query_key: dict[int, int] = {}
        self._spelling_counts: list[dict[str, int]] = []
        self._suggested_spellings: dict[int, str] = {}

        configured = [*parents, *concept_tags, *aliases.values()]
        self._configured_spellings = {self.add(spelling): spelling for spelling in configured}
        self.synonyms: dict[int, list[str]] = {}
        for alias in aliases:
            self.synonyms.setdefault(self.add(alias), []).append(alias)
        self.concepts = np.array(sorted(set(map(self.add, [*parents, *concept_tags]))), np.int64)
        self.ancestors = compute_ancestors(concepts, self.add)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def keys(self) -> Keys:
        """Each tag's key. Unlike its id, the key is the same in every process."""
        return self._keys.keys

    @property
    def canonicalize(self) -> Callable[[str], str]:
        """The function from a spelling to the name that all spellings of its tag share."""
        return self._resolver.canonicalize

    def compute_key(self, spelling: str) -> int:
        """Return the key of the tag, which need not be in the vocabulary."""
        return self._resolver.compute_key(spelling)

    def find_by_keys(self, keys: Keys) -> Array:
        """Return the tag id for each key, or -1 if it is unknown."""
        return self._keys.find(keys)

    def find(self, spelling: str) -> int | None:
        return self._ids_by_canonical_name.get(self.canonicalize(spelling))

    def find_all(self, spellings: Iterable[str]) -> set[int]:
        """Return the tag ids of `spellings`, skipping unknown tags."""
        return {tag for tag in map(self.find, spellings) if tag is not None}

    def match_exact_queries(self, queries: Keys) -> Matrix:
        """Return queries × tags, 1 where the query equals a normalized spelling of the tag."""
        ids = self._ids_by_query_key
        tags = np.fromiter((ids.get(key, -1) for key in queries.tolist()), np.int32)
        return sparse.build_matrix(lengths_to_offsets(tags >= 0), tags[tags >= 0], 1.0, len(self))

    def add(self, spelling: str) -> int:
        """Register `spelling`, creating its tag if it is new, and return the tag id."""
        if (tag := self._ids_by_spelling.get(spelling)) is not None:
            return tag
        canonical_name, name = self.canonicalize(spelling), normalize_spelling(spelling)
        if (tag := self._ids_by_canonical_name.get(canonical_name)) is None:
            tag = self._ids_by_canonical_name[canonical_name] = len(self.names)
            self._keys.add([self._resolver.compute_key(spelling)])
            self.video_counts = ensure_capacity(self.video_counts, tag + 1)
            self._channel_sums = ensure_capacity(self._channel_sums, tag + 1)
            self._channel_square_sums = ensure_capacity(self._channel_square_sums, tag + 1)
            self.names.append(name)
            self._spelling_counts.append({})
            self._set_name(tag, name)
        elif self._get_name_sort_key(name) < self._get_name_sort_key(self.names[tag]):
            self._set_name(tag, name)
        self._ids_by_spelling[spelling] = self._ids_by_spelling[name] = tag
        self._ids_by_query_key[hash_query(name)] = tag
        self._phrases.add(self._analyzer.stems(name), tag)
        return tag

    def register(self, spelling: str) -> int:
        """Return the id of a suggested tag. If it is unknown, create it with this spelling."""
        if (tag := self.find(spelling)) is None:
            self._suggested_spellings[tag := self.add(spelling)] = spelling
        return tag

    def _get_name_sort_key(self, name: str) -> tuple[bool, int, int, str]:
        """Order spellings totally, best first, so `names` does not depend on insertion order."""
        return self._resolver.is_alias(name), -len(self._analyzer.tokenize(name)), len(name), name

    def _set_name(self, tag: int, name: str) -> None:
        self.names[tag] = name
        self.words[tag] = list(map(hash_word, self._analyzer.tokenize(name)))
        self.stems[tag] = self._analyzer.stems(name)
        self.embeddings[tag] = re.sub(r"[-_]", " ", name)

    def update_counts(
        self, tags: list[int], spellings: Iterable[str], channels: Keys, delta: int
    ) -> None:
        """Add (+1) or remove (-1) one use of each tag, with its spelling and its channel key."""
        indices = np.array(tags, np.int64)
        np.add.at(self.video_counts, indices, np.int32(delta))
        np.add.at(self._channel_sums, indices, delta * channels)
        np.add.at(self._channel_square_sums, indices, delta * channels * channels)
        tag_counts = map(self._spelling_counts.__getitem__, tags)
        for counts, spelling in zip(tag_counts, spellings, strict=True):
            counts[spelling] = counts.get(spelling, 0) + delta

    def is_single_channel(self, tags: Array) -> Array:
        """Return whether all uses of each tag are in one channel: their keys have no variance."""
        sums, square_sums = self._channel_sums[tags], self._channel_square_sums[tags]
        return np.asarray((sums != 0) & (sums * sums == self.video_counts[tags] * square_sums))

    def is_exclusive_to(self, tags: Array, channels: Keys) -> Array:
        """Return whether all uses of each tag are in the corresponding one of `channels`."""
        is_mean = self._channel_sums[tags] == self.video_counts[tags] * channels
        return np.asarray(is_mean & self.is_single_channel(tags))

    def get_spellings(self, tag: int) -> list[str]:
        """Return the tag's spellings that are in use, most frequent first."""
        counts = self._spelling_counts[tag]
        in_use = filter(counts.get, counts)
        return sorted(in_use, key=lambda spelling: (-counts[spelling], spelling))

    def get_display_spelling(self, tag: int) -> str:
        """Return the spelling from the concepts or aliases if any, else the most frequent one."""
        configured = self._configured_spellings.get(tag)
        unused = self._suggested_spellings.get(tag, self.names[tag])
        return configured or next(iter(self.get_spellings(tag)), unused)

    def find_mentions(self, offsets: Array, stems: Array) -> Matrix:
        """Return texts × tags, 1 where the stems of any spelling of the tag occur consecutively."""
        return self._phrases.find(offsets, stems, len(self))

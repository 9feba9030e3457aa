"""The tags that coclick has suggested for a video, and when. Used to detect write-backs.

Entries are only added at the current time, so a lookup of a past time has a stable result.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from coclick.catalogue.tag_identity import hash_spelling, map_format2_hashes

_MAX_UNUSED_TAGS, _MAX_STATE_CHANGES = 1000, 16


class PastSuggestion(NamedTuple):
    time: int
    spelling_hash: int
    # Zero-based, among the result's added tags.
    rank: int
    score_percent: int


class SuggestionHistory(msgspec.Struct, frozen=True, array_like=True):
    # One entry for each time that a tag reached a better rank than before, oldest first.
    suggestions: tuple[PastSuggestion, ...] = ()
    # The times at which the result lost its last added tag (False) or regained one (True).
    state_changes: tuple[tuple[int, bool], ...] = ()

    @classmethod
    def unpack(cls, packed: bytes) -> SuggestionHistory:
        stored = _decode(packed) if packed else cls()
        if isinstance(stored, SuggestionHistory):
            return stored
        # Format 1 records remain on the tags topic. They map tags to times, negative if trusted.
        suggestions = (PastSuggestion(time, tag, 0, 0) for tag, time in stored.items() if time > 0)
        return cls(tuple(sorted(suggestions)))

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self) if self.suggestions else b""

    def get_suggestions_before(self, time: int) -> dict[int, PastSuggestion]:
        """Return the best-ranked suggestion of each tag before `time`, by spelling hash."""
        best: dict[int, PastSuggestion] = {}
        for entry in self.suggestions:
            if entry.time < time and entry.rank <= best.get(entry.spelling_hash, entry).rank:
                best[entry.spelling_hash] = entry
        return best

    def add_current_hashes(self, current_hashes: Mapping[int, int]) -> SuggestionHistory:
        """Return a copy that also has each format 2 entry under its hash in `current_hashes`."""
        copies = tuple(
            entry._replace(spelling_hash=current_hashes[entry.spelling_hash])
            for entry in self.suggestions
            if entry.spelling_hash in current_hashes
        )
        return self.merge(SuggestionHistory(copies)) if copies else self

    def had_suggestions_at(self, time: int) -> bool:
        if states := [state for changed_at, state in self.state_changes if changed_at < time]:
            return states[-1]
        return bool(self.suggestions) and self.suggestions[0].time < time

    def merge(self, other: SuggestionHistory) -> SuggestionHistory:
        """Return the union of both histories."""
        return SuggestionHistory(
            tuple(sorted({*self.suggestions, *other.suggestions})),
            tuple(sorted({*self.state_changes, *other.state_changes})),
        )

    def record_result(
        self, added: Sequence[tuple[str, float]], given: Collection[str], now: int
    ) -> SuggestionHistory:
        """Return a copy that includes a result. `added` has `(spelling, score)`, best first."""
        history = self.add_current_hashes(map_format2_hashes([*dict(added), *given]))
        best = history.get_suggestions_before(now + 1)
        current = [
            PastSuggestion(now, hash_spelling(tag), rank, round(100 * score))
            for rank, (tag, score) in enumerate(added)
        ]
        improved = [
            entry
            for entry in current
            if entry.spelling_hash not in best or entry.rank < best[entry.spelling_hash].rank
        ]
        suggestions, state_changes = (*history.suggestions, *improved), self.state_changes
        if len(best) > _MAX_UNUSED_TAGS:
            in_use = {*map(hash_spelling, given), *(entry.spelling_hash for entry in current)}
            suggestions = _evict_oldest_tags(suggestions, best.values(), in_use)
        if best and bool(added) != self.had_suggestions_at(now + 1):
            state_changes = (*state_changes, (now, bool(added)))[-_MAX_STATE_CHANGES:]
        return SuggestionHistory(tuple(sorted(suggestions)), state_changes)


def _evict_oldest_tags(
    suggestions: Iterable[PastSuggestion], best: Iterable[PastSuggestion], in_use: Collection[int]
) -> tuple[PastSuggestion, ...]:
    """Keep the entries of the tags `in_use` and of the `_MAX_UNUSED_TAGS` newest other tags."""
    unused = [entry.spelling_hash for entry in sorted(best) if entry.spelling_hash not in in_use]
    evicted = set(unused[:-_MAX_UNUSED_TAGS])
    return tuple(entry for entry in suggestions if entry.spelling_hash not in evicted)


_decode = msgspec.msgpack.Decoder(SuggestionHistory | dict[int, int]).decode

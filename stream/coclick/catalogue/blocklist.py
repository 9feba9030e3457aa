"""Blocked tags and search terms."""

from collections.abc import Collection, Iterable

import regex

from coclick.events.identity import hash_query, hash_query_variants
from coclick.events.text import strip_accents

_LETTER = r"[\p{L}\p{N}\p{M}]"
_SEPARATOR = r"[^\p{L}\p{N}\p{M}]"
# The parts of a pattern's text. A final + or # belongs to its word, as in C++ and C#.
_TOKEN = regex.compile(
    rf"(?P<letter>{_LETTER}(?={_LETTER}))|(?P<word_end>{_LETTER}(?:[+#]++(?!\p{{L}}))?+)"
    rf"(?P<gap>{_SEPARATOR}+(?={_LETTER}))?|(?P<space> )|.",
    regex.DOTALL,
)


def _translate_token(token: regex.Match[str]) -> str:
    if token["letter"]:
        return token["letter"] + r"\p{P}*+"
    if token["gap"]:
        return regex.escape(token["word_end"]) + f"{_SEPARATOR}*+"
    return f"{_SEPARATOR}+?" if token["space"] else regex.escape(token[0])


def _translate_pattern(pattern: str) -> str:
    """Return a regex that matches `pattern` with any separators between and around its words."""
    first, *rest = (_TOKEN.sub(_translate_token, text) for text in pattern.split("*"))
    # Atomic groups keep several wildcards from backtracking exponentially.
    middle = "".join(f"(?>.*?{text})" for text in rest[:-1])
    last = f".*{rest[-1]}" if rest else ""
    return rf"{_SEPARATOR}*?{first}{middle}{last}(?![+#]){_SEPARATOR}*+"


class Blocklist:
    """Blocks tags by name, and search terms by patterns in which only * is a wildcard.

    A pattern ignores Latin accents, and how its words are separated.

    >>> blocklist = Blocklist(patterns=["*leak*", "c++?"])
    >>> [blocklist.is_term_blocked(term) for term in ("halo leaked", "c++?", "c++x")]
    [True, True, False]
    """

    def __init__(
        self,
        tags: Iterable[str] = (),
        patterns: Iterable[str] = (),
        erased_contexts: Collection[int] = (),
        erased_variants: Collection[int] = (),
    ) -> None:
        self.tags, self.patterns = frozenset(tags), frozenset(patterns)
        # A store restored from a backup has the edges of erased contexts until its next cleanup.
        self._erased_contexts, self._erased_variants = erased_contexts, erased_variants
        translated = (_translate_pattern(strip_accents(pattern)) for pattern in self.patterns)
        self._matcher = regex.compile("|".join(translated) or "(?!)", regex.DOTALL)
        self._variants = {
            hash_query_variants(strip_accents(pattern))
            for pattern in self.patterns
            if regex.fullmatch(rf"(?:{_LETTER}|[ _-])+", pattern)
        }

    @property
    def has_term_filters(self) -> bool:
        return bool(self.patterns or self._erased_contexts)

    def is_term_blocked(self, term: str) -> bool:
        if self.patterns:
            text = strip_accents(term)
            if self._matcher.fullmatch(text) or hash_query_variants(text) in self._variants:
                return True
        if hash_query(term) in self._erased_contexts:
            return True
        return bool(self._erased_variants) and hash_query_variants(term) in self._erased_variants

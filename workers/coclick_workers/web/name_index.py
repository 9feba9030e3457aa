"""An in-memory SQLite index of video titles and tag names."""

import sqlite3
from collections.abc import Iterable

from coclick.catalogue.videos import Catalogue
from coclick_workers.web.search_forms import get_search_forms

# Prefixes of up to 3 characters are indexed separately, since form matches many words.
_SCHEMA = """
    CREATE VIRTUAL TABLE titles USING fts5(
        words, length UNINDEXED,
        tokenize = "ascii tokenchars '+#'", prefix = '1 2 3', detail = none, columnsize = 0
    );
    CREATE TABLE tags (form, tag, PRIMARY KEY (form, tag)) WITHOUT ROWID;
"""
_MAX_QUERY_WORDS = 8
_MAX_RANKED_TITLES = 2000


class NameIndex:
    """Excludes hidden and deleted videos. Not thread-safe."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._indexed_tag_count = catalogue, 0
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.executescript(_SCHEMA)

    def update(self, slots: Iterable[int]) -> None:
        """Reindex the titles of `slots`, and index any tags added since the last call."""
        catalogue, names = self._catalogue, self._catalogue.vocabulary.names
        titles = (
            (slot, catalogue.titles[slot] if catalogue.visible[slot] else "") for slot in slots
        )
        new_tags = range(self._indexed_tag_count, len(names))
        with self._database as database:
            database.executemany(
                "REPLACE INTO titles (rowid, words, length) VALUES (?, ?, ?)",
                ((slot, " ".join(get_search_forms(title)), len(title)) for slot, title in titles),
            )
            database.executemany(
                "INSERT OR IGNORE INTO tags VALUES (?, ?)",
                ((form, tag) for tag in new_tags for form in get_search_forms(names[tag])),
            )
        self._indexed_tag_count = new_tags.stop

    def find_tags(self, text: str) -> list[int]:
        """Return the tags whose name equals `text`, ignoring accents and punctuation."""
        query = "SELECT tag FROM tags WHERE form = ?"
        return [
            tag
            for form in get_search_forms(text)
            for (tag,) in self._database.execute(query, [form])
        ]

    def search_titles(self, text: str, limit: int) -> list[int]:
        """Return slots whose title has every word of `text`: whole words first, then prefixes."""
        forms = [form.split()[:_MAX_QUERY_WORDS] for form in get_search_forms(text)]
        slots: dict[int, None] = {}
        for wildcard in ("", "*"):
            if forms and len(slots) < limit:
                # Words contain no quotation marks, so quoting disables FTS5 operators.
                terms = (" AND ".join(f'"{word}"{wildcard}' for word in words) for words in forms)
                slots |= dict.fromkeys(self._find_shortest_titles(" OR ".join(terms), limit))
        return list(slots)[:limit]

    def _find_shortest_titles(self, expression: str, limit: int) -> list[int]:
        query = """
            SELECT rowid FROM (SELECT rowid, * FROM titles(?) ORDER BY rowid DESC LIMIT ?)
            ORDER BY length, words LIMIT ?
        """
        return [
            slot
            for (slot,) in self._database.execute(query, (expression, _MAX_RANKED_TITLES, limit))
        ]

"""Decoding of queries that were logged as they appear in a URL."""

import re
from urllib.parse import unquote

from coclick.events import limits
from coclick.formats.parsing import placeholders, values

# A plus sign between two terms. In `c++11` none is a separator, and in `c+++book` the last is.
_SEPARATOR = re.compile(r"(?:(?<=[^+])|(?<=[^+]\+\+))\+(?=[^+])")


def parse_query(field: str, value: object) -> str:
    query = decode_query(values.parse_text(field, value, limits.MAX_QUERY_CHARS))
    return "" if query in placeholders.NO_QUERY or query.isspace() else query


def decode_query(query: str) -> str:
    """Undo form encoding and percent-encoding. A query that contains a space is not encoded.

    The function is idempotent, because ingest parses the output of `send` again.

    >>> list(map(decode_query, ["rye+bread", "caf%C3%A9", "c%2B%2B+book", "c++", "100%", "2+2"]))
    ['rye bread', 'café', 'c++ book', 'c++', '100%', '2+2']
    """
    while " " not in query and ("+" in query or "%" in query):
        is_form_encoded = "%20" not in query and any(map(str.isalpha, query))
        try:
            decoded = unquote(
                _SEPARATOR.sub(" ", query) if is_form_encoded else query, errors="strict"
            )
        except UnicodeError:
            break
        if decoded == query:
            break
        query = decoded
    return query

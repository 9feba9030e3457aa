"""64-bit keys of videos, contexts (queries, sessions and users) and visitors.

User and session ids are hashed with the deployment's secret key, and never stored as text.
"""

import re
from collections.abc import Container, Iterable
from hashlib import blake2b

import regex
from xxhash import xxh3_64_intdigest

from coclick.events.text import normalize_text, strip_separators

_KEY_MASK = 2**62 - 1
# Set in the context key of a query, and clear in that of a session or a user.
QUERY_BIT = 2**62
VISITOR_BITS = 48
# Lower visitor ids are reserved for the store's sentinel values.
MIN_VISITOR_ID = 64

# Rules out most queries at a fifth of the cost of `_CONTACT`.
_CONTACT_PREFILTER = re.compile(r"[\d@]|at[ )\]}]")
_CONTACT = regex.compile(
    r"\S@\w"
    r"|\S ?(?:@|%40|[(\[{]at[)\]}]) ?[\w-]+(?: ?\. ?| ?[(\[{]dot[)\]}] ?| dot )\w"
    r"|\S at [\w-]+ dot \w"
    # Any non-letter may separate digits, except the thousands comma. ー is also used as a dash.
    r"|\d(?:(?:[^\p{L}\d,]|ー){0,3}\d){6}"
)


def hash_video_id(video: str) -> int:
    return xxh3_64_intdigest(video.encode()) & _KEY_MASK


def hash_query(normalized_query: str) -> int:
    return hash_video_id(normalized_query) | QUERY_BIT


def hash_query_variants(normalized_query: str) -> int:
    """Return a key shared by all queries that differ only in spacing and punctuation."""
    unspaced = normalized_query.replace(" ", "")
    # Fast path: most queries are ASCII words.
    if unspaced.isascii() and unspaced.isalnum():
        return hash_query(unspaced)
    return hash_query(strip_separators(normalized_query) or unspaced)


def contains_contact_info(text: str) -> bool:
    """Return whether `text` has an e-mail address, or seven digits formatted as a phone number.

    >>> list(map(contains_contact_info, ["ann@example.org", "(555) 010-9999", "fifa 2012"]))
    [True, True, False]
    """
    return bool(_CONTACT_PREFILTER.search(text) and _CONTACT.search(text))


def _compute_digest(keyed_state: blake2b, text: str) -> int:
    state = keyed_state.copy()
    state.update(text.encode())
    return int.from_bytes(state.digest())


class ContextHasher:
    """Computes context keys, with a keyed hash for values that could identify a person."""

    def __init__(
        self, secret: str, previous_secrets: Iterable[str] = (), erased_keys: Container[int] = ()
    ) -> None:
        """A value whose key under one of `previous_secrets` is in `erased_keys` keeps that key."""
        self._keyed_state, *self._previous_states = (
            blake2b(key=blake2b(text.encode()).digest(), digest_size=8)
            for text in (secret, *previous_secrets)
        )
        self._erased_keys = erased_keys

    def _hash(self, text: str, set_bits: int = 0, mask: int = _KEY_MASK) -> int:
        for state in self._previous_states:
            if (key := _compute_digest(state, text) & mask | set_bits) in self._erased_keys:
                return key
        return _compute_digest(self._keyed_state, text) & mask | set_bits

    def hash_user(self, user: str) -> int:
        """Return an even key. Session keys are odd, so a visitor id's parity gives its kind."""
        return self._hash("u" + user, mask=_KEY_MASK - 1)

    def hash_session(self, session: str) -> int:
        return self._hash("s" + session, 1)

    def hash_query_id(self, query_id: str) -> int:
        return self._hash("i" + query_id, 1)

    def hash_and_redact_query(self, query: str) -> tuple[int, str]:
        """Return the context key and the normalized text, which is empty if it has contact info."""
        text = normalize_text(query)
        if contains_contact_info(text):
            return self._hash("q" + text, QUERY_BIT), ""
        return hash_query(text), text


def to_visitor_id(key: int) -> int:
    """Truncate a user or session key to the `VISITOR_BITS` that an edge stores, keeping parity."""
    return key & ((1 << VISITOR_BITS) - 1) | MIN_VISITOR_ID

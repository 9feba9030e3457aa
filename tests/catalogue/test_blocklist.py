"""A blocked search term covers its variants in separators and accents, and no other words."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coclick.catalogue.blocklist import Blocklist


@pytest.mark.parametrize(
    ("pattern", "blocked", "allowed"),
    [
        ("halo leak", ["halo-leak", "halo_leak", "haloleak", "#halo leak!"], ["halo leaked"]),
        ("haloleak", ["halo leak", "hálo.leak"], ["halo leak 2"]),
        ("*halo-leak*", ["new halo leaks", "halo+leak", "halo - leak"], ["halo 4 leak"]),
        ("*leak*", ["le-ak", "leaked"], ["apple akita"]),
        ("* ass *", ["big-ass-fan"], ["a classic film"]),
        ("*.com*", ["example.com"], ["rom comedy"]),
        ("c", ["c"], ["c++", "c#"]),
        ("*a" * 30 + "*b", ["a" * 30 + "b"], ["a" * 200]),
    ],
)
def test_variants_are_blocked(pattern, blocked, allowed):
    blocklist = Blocklist(patterns=[pattern])
    assert list(filter(blocklist.is_term_blocked, blocked + allowed)) == blocked


@given(st.lists(st.tuples(st.text("ab -+#.é東", max_size=4), st.booleans()), min_size=1))
def test_every_literal_match_is_blocked(parts):
    term = " ".join("".join(text for text, _ in parts).split())
    pattern = " ".join("".join("*" if is_wild else text for text, is_wild in parts).split())
    if pattern and fnmatchcase(term, pattern):
        assert Blocklist(patterns=[pattern]).is_term_blocked(term)

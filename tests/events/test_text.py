import pytest
from hypothesis import given
from hypothesis import strategies as st

from coclick.errors import CoclickError
from coclick.events.identity import ContextHasher
from coclick.events.text import Analyzer, normalize_text, split_words, strip_separators


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("CAFÉ", "cafe\u0301"),
        ("Straße", "STRASSE"),
        ("ＨＡＬＯ\u3000４", "halo 4"),
        ("ｶﾞﾝﾀﾞﾑ", "ガンダム"),
        ("ΟΔΟΣ", "οδος"),
        ("assassin’s\u00a0creed", "Assassin's creed"),
        ("ha\u200blo\0", " halo "),
    ],
)
def test_equivalent_texts_normalize_equally(left, right):
    assert normalize_text(left) == normalize_text(right)


@given(st.text())
def test_normalization_is_idempotent_and_words_are_never_empty(text):
    assert normalize_text(normalize_text(text)) == normalize_text(text)
    assert all(split_words(text))


@pytest.mark.parametrize(
    "transform",
    [normalize_text, strip_separators, Analyzer().stems, ContextHasher("k").hash_and_redact_query],
)
def test_c_cpp_and_csharp_stay_distinct(transform):
    assert len({str(transform(name)) for name in ("C", "C++", "C#")}) == 3


@pytest.mark.parametrize(
    ("language", "left", "right"),
    [
        ("english", "the glitches", "Glitch"),
        ("portuguese", "os jogadores", "jogador"),
        ("german", "die Häuser", "Haus"),
        ("russian", "и фильмы", "фильм"),
    ],
)
def test_language_selects_stemmer_and_stop_words(language, left, right):
    assert Analyzer(language).stems(left) == Analyzer(language).stems(right)
    assert Analyzer("none").stems(left) != Analyzer("none").stems(right)


def test_text_of_only_stop_words_keeps_them():
    assert Analyzer().tokenize("The Who") == ["the", "who"]


def test_characters_of_a_japanese_stop_word_are_not_stop_words():
    # 彼女, "she", is a stop word; 女, "woman", is not.
    assert "女" in Analyzer("japanese").tokenize("海の女")


def test_unknown_language_error_lists_supported_languages():
    with pytest.raises(CoclickError, match="portuguese"):
        Analyzer("pt")


@pytest.mark.parametrize(
    "query",
    [
        *("videos by Ann@Example.org", "ann＠example．org", "ann%40example.org", "ann@gmail"),
        *("ann @ example.org", "ann [at] example [dot] org", "ann at example dot org"),
        *("call 5550109", "+1 (555) 010-9999", "555+010+9999"),
        *("06.12.34.56.78", "555 – 010 – 9999"),
        *("０９０ー１２３４ー５６７８", "٠٥٥٥٠١٠٩٩٩", "555\u200b010\u200d9999"),
    ],
)
def test_query_with_contact_info_is_redacted_and_hashed_with_the_secret(query):
    key, text = ContextHasher("one").hash_and_redact_query(query)
    other_key, _ = ContextHasher("other").hash_and_redact_query(query)
    assert text == ""
    assert key != other_key


@pytest.mark.parametrize(
    "query",
    [
        "fifa 2012",
        "xbox 360 250gb",
        "@halo",
        "live @ wembley",
        "1,000,000 views",
        "1080p 60fps 2012",
    ],
)
def test_query_without_contact_info_is_not_redacted(query):
    assert ContextHasher("one").hash_and_redact_query(query)[1] == query

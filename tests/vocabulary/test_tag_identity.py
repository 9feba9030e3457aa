"""Tag identity: spelling variants are one tag, and different words are not."""

import pickle

import pytest

from coclick.catalogue.tag_identity import TagResolver, hash_format2_spelling, hash_spelling
from coclick.events.records import Video
from coclick_workers.config.settings import Settings
from coclick_workers.config.tagging import create_catalogue
from tests.support.taggers import compute_results, get_added_tag_names, make_session_clicks


def canonicalize(spelling, **settings):
    return create_catalogue(Settings(encoder="none", **settings)).vocabulary.canonicalize(spelling)


@pytest.mark.parametrize(
    "variants",
    [
        ("Sci-Fi", "sci fi", "scifi", "SCI_FI", "#scifi"),
        ("zombie", "Zombies"),
        ("comedy", "comedies"),
        ("superhero", "super-heroes"),
        ("witch", "witches"),
        ("virus", "viruses"),
        ("Robert Downey Jr.", "robert downey jr"),
        ("9/11", "9-11"),
    ],
)
def test_variants_share_a_canonical_name(variants):
    assert len(set(map(canonicalize, variants))) == 1


@pytest.mark.parametrize(
    "spellings",
    [
        ("C", "C++", "C#"),
        ("new", "news"),
        ("aid", "AIDS"),
        ("blue", "blues"),
        ("net", ".NET"),
        ("iOS", "io"),
        ("1.5", "15"),
        ("1980", "1980s"),
        ("bass", "bas"),
        ("!!!", "???"),
    ],
)
def test_different_words_have_distinct_canonical_names(spellings):
    assert len(set(map(canonicalize, spellings))) == len(spellings)


def test_plural_folding_depends_on_the_language():
    assert canonicalize("clubes", language="portuguese") == canonicalize(
        "clube", language="portuguese"
    )
    assert canonicalize("Eis", language="german") != canonicalize("Ei", language="german")
    assert canonicalize("Autos", language="none") != canonicalize("Auto", language="none")


def test_stored_keys_are_stable():
    assert hash_format2_spelling("Sci-Fi  Movies") == 4022419853740129703
    assert hash_spelling("Sci-Fi  Movies") == hash_format2_spelling("scifimovie")
    assert TagResolver("english", [], {}).compute_key("Sci-Fi  Movies") == 3688130113583528433


def test_resolver_can_be_pickled_after_use():
    resolver = TagResolver("english", [], {"sf": "sci-fi"})
    assert resolver.canonicalize("SF") == "scifi"
    assert pickle.loads(pickle.dumps(resolver)).canonicalize("SF") == "scifi"


def test_added_tag_uses_the_most_frequent_spelling_and_given_tag_keeps_its_own():
    videos = [
        Video("a", "Alien", tags=("Sci-Fi",)),
        Video("b", "Solaris", tags=("Sci-Fi",)),
        Video("c", "Moon", tags=("sci fi",)),
        Video("new", "Untitled"),
    ]
    results = compute_results(
        videos, make_session_clicks(*[["a", "b", "c", "new"]] * 9), min_score=0
    )
    assert get_added_tag_names(results["new"]) == ["Sci-Fi"]
    assert [(tag.tag, tag.given) for tag in results["c"].tags] == [("sci fi", True)]

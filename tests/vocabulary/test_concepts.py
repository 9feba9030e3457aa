"""`--concepts`: file parsing and tag assignment."""

import pytest

from coclick.catalogue.concepts import Concept
from coclick.errors import CoclickError
from coclick.events.records import Video
from coclick_workers.config.concepts import MAX_CONCEPTS, read_concepts
from tests.support.taggers import (
    compute_results,
    get_added_tag_names,
    get_scores_by_tag,
    make_session_clicks,
)

CONCEPTS = [Concept("sport", (), ()), Concept("football", ("soccer", "footy"), ("sport",))]


@pytest.fixture
def write_concepts(tmp_path):
    def write(text, name="concepts.txt", encoding="utf-8"):
        (path := tmp_path / name).write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "sport > football|soccer|footy\n"),
        ("windows.txt", "\ufeffsport > football | soccer | footy \r\n\r\n"),
        ("table.csv", "tag,synonyms,parent\nsport,,\nfootball,soccer|footy,sport\n"),
        ("excel.csv", "\ufeffTag;Synonyms;Parent\r\nsport;;\r\nfootball;soccer, footy;sport\r\n"),
        ("table.txt", "tag\tsynonyms\tparent\nsport\t\t\nfootball\tsoccer|footy\tsport\n"),
        (
            "table.jsonl",
            '{"tag": "sport"}\n'
            '{"tag": "football", "synonyms": ["soccer", "footy"], "parent": "sport"}\n',
        ),
    ],
)
def test_every_file_format_gives_the_same_concepts(write_concepts, name, text):
    assert read_concepts(write_concepts(text, name), None) == CONCEPTS


@pytest.mark.parametrize(
    ("name", "text", "encoding", "message"),
    [
        ("a.csv", "name,parent\nfootball,sport\n", "utf-8", "needs a column named tag"),
        ("a.csv", "tag,parent\n,sport\n", "utf-8", "the tag is empty"),
        ("a.txt", "football\tsport\n", "utf-8", "one concept to a line"),
        ("a.txt", "café\n", "cp1252", "give its --encoding"),
        ("a.txt", "x" * 5000, "utf-8", "line 1"),
        ("a.txt", "x\n" * (MAX_CONCEPTS + 1), "utf-8", "over 100,000 concepts"),
    ],
    ids=["no tag column", "no tag", "no header", "encoding", "long", "many"],
)
def test_invalid_file_is_rejected_with_its_cause(write_concepts, name, text, encoding, message):
    with pytest.raises(CoclickError, match=message):
        read_concepts(write_concepts(text, name, encoding), None)


def test_synonym_assigns_its_concept_and_all_ancestors(write_concepts):
    concepts = write_concepts("leisure > sport > football|soccer\nbaking\n")
    videos = [
        Video("named", "Soccer highlights"),
        Video("given", "Untitled", tags=("Football",)),
        Video("vetoed", "Soccer goals", rejected_tags=("sport",)),
        Video("other", "Tax returns"),
    ]
    results = compute_results(videos, [], concepts=concepts)
    scores = get_scores_by_tag(results["named"].tags)
    assert scores.keys() == {"football", "sport", "leisure"}
    assert scores["leisure"] >= scores["sport"] >= scores["football"]
    assert set(get_added_tag_names(results["given"])) == {"sport", "leisure"}
    assert "sport" not in get_added_tag_names(results["vetoed"])
    assert get_added_tag_names(results["other"]) == []


def test_cycle_of_parents_is_rejected(write_concepts):
    with pytest.raises(CoclickError, match="a > b > a"):
        compute_results([], [], concepts=write_concepts("a > b\nb > a\n"))


def test_words_shared_by_many_concepts_do_not_assign_one(write_concepts):
    towns = ("Leeds", "Derby", "Luton", "Hull")
    concepts = write_concepts("".join(f"{town} Football Club\n" for town in towns))
    videos = [Video(town, f"{town} Football Club") for town in ("Leeds", "Crewe")]
    results = compute_results(videos, [], concepts=concepts)
    assert get_added_tag_names(results["Leeds"]) == ["Leeds Football Club"]
    assert get_added_tag_names(results["Crewe"]) == []


def test_only_concepts_restricts_added_tags(sample, write_concepts):
    results = compute_results(
        sample.videos, sample.clicks, concepts=write_concepts("baking\n"), only_concepts=True
    )
    assert {tag for result in results.values() for tag in get_added_tag_names(result)} == {"baking"}
    assert any(
        tag.given and tag.tag != "baking" for result in results.values() for tag in result.tags
    )


def test_concept_is_assigned_by_embedding_and_propagated_by_coclicks(write_concepts):
    concepts = write_concepts("racing\ncooking\nastronomy\n")
    videos = [
        Video("forza", "Forza"),
        Video("rally", "Rally racing championship"),
        Video("kart", "Kart racing"),
        Video("cars", "Fastest race cars on the track"),
        Video("soup", "Cook soup, stew and pasta in your kitchen: recipes"),
        Video("tax", "Tax returns"),
    ]
    clicks = make_session_clicks(*[["forza", "rally", "kart", "cars"]] * 6)
    results = compute_results(videos, clicks, concepts=concepts)
    assert get_added_tag_names(results["forza"]) == ["racing"]
    assert get_added_tag_names(results["cars"]) == ["racing"]
    assert get_added_tag_names(results["soup"]) == ["cooking"]
    assert get_added_tag_names(results["tax"]) == []
    without_clicks = compute_results(videos, [], concepts=concepts)
    assert get_added_tag_names(without_clicks["forza"]) == []

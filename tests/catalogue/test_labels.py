"""Write-back detection, on synthetic tag additions."""

import random
from collections import Counter
from itertools import islice

import msgspec
import pytest

from coclick.catalogue.history import PastSuggestion, SuggestionHistory
from coclick.catalogue.labels import Label, WriteBackDetector, iter_tag_additions
from coclick.catalogue.tag_identity import hash_format2_spelling, hash_spelling

HISTORY = SuggestionHistory().record_result(
    [("first", 0.8), ("second", 0.6), ("third", 0.5)], (), now=10
)


def build_additions(*records, history=HISTORY):
    """Each record is a tuple of its time and the tags that it adds."""
    first_given = {time: list(map(hash_spelling, tags)) for time, *tags in records}
    return list(iter_tag_additions(first_given, history))


def get_copied_tags(addition):
    tags = "first", "second", "third"
    return [tag for tag in tags if hash_spelling(tag) in addition.suggested_confidences]


@pytest.mark.parametrize(
    ("tags", "expected", "top_count"),
    [
        (["third", "second", "first"], ["first", "second", "third"], 3),
        (["first", "third", "own"], ["first", "third"], 1),
        (["second", "third"], ["second", "third"], 0),
    ],
)
def test_any_suggested_tag_counts_as_copied(tags, expected, top_count):
    [addition] = build_additions((20, *tags))
    assert (get_copied_tags(addition), addition.top_count) == (expected, top_count)


def test_tags_given_without_a_current_suggestion_are_not_additions():
    assert build_additions((5, "first")) == []
    assert build_additions((30, "own"), history=HISTORY.record_result([], (), now=20)) == []


def test_write_back_of_an_older_result_or_in_two_steps_counts_as_copied():
    history = HISTORY.record_result([("third", 0.9), ("first", 0.7)], (), now=15)
    assert [
        get_copied_tags(addition) for addition in build_additions((20, "first"), history=history)
    ] == [["first"]]
    assert get_copied_tags(build_additions((20, "first"), (30, "second"))[1]) == ["second"]


def test_format_1_history_keeps_suggestions_and_drops_trusted_tags():
    history = SuggestionHistory.unpack(
        msgspec.msgpack.encode({hash_spelling("third"): 10, hash_spelling("first"): -9})
    )
    assert get_copied_tags(*build_additions((20, "first", "third"), history=history)) == ["third"]


def test_format_2_history_keeps_its_time_under_the_current_hash():
    history = SuggestionHistory((PastSuggestion(10, hash_format2_spelling("halo 4"), 0, 80),))
    history = history.record_result([], ["Halo-4"], now=30)
    [addition] = build_additions((20, "halo_4"), history=history)
    assert addition.suggested_confidences == {hash_spelling("halo 4"): 0.8}


def count_labels(*phases):
    """Return the label counts of the tag "first" for each consecutive phase of records."""
    detector, records = WriteBackDetector(), [tags for phase in phases for tags in phase]
    for slot, tags in enumerate(records):
        detector.set_additions(slot, slot, build_additions((20 + slot, *tags)))
    detector.classify_additions()
    suspected = (
        detector.get_suspected_write_backs(slot).get(hash_spelling("first"))
        for slot in range(len(records))
    )
    return [
        Counter(entry[0] for entry in islice(suspected, len(phase)) if entry) for phase in phases
    ]


def make_manual_edits(count, seed=1):
    rng = random.Random(seed)
    tags = ("first", "second", "own")
    return [[tag for tag in tags if rng.random() < 0.75] or ["own"] for _ in range(count)]


def test_manual_edits_are_labelled_given():
    assert count_labels(make_manual_edits(500))[0].keys() == {Label.GIVEN}


@pytest.mark.parametrize("count", [1, 20, 500])
def test_write_back_is_detected_even_directly_after_manual_edits(count):
    assert count_labels([["first"]] * count) == [{Label.WRITTEN_BACK: count}]
    if count > 1:
        manual_counts, write_back_counts = count_labels(make_manual_edits(300), [["first"]] * count)
        assert write_back_counts == {Label.WRITTEN_BACK: count}
        assert manual_counts[Label.GIVEN] > 0.9 * manual_counts.total()


def test_write_back_combined_with_first_manual_tags_is_only_suspected():
    assert count_labels([["first", "own"]] * 100) == [{Label.SUSPECTED_WRITE_BACK: 100}]


def test_write_back_interleaved_with_manual_edits_is_not_labelled_given():
    [counts] = count_labels([["own"] if n % 12 == 0 else ["first"] for n in range(500)])
    assert counts[Label.GIVEN] < 0.02 * counts.total()

import math
from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coclick.events.records import Tag
from coclick.tagging.hysteresis import ResultSummary
from coclick_workers.retag.last_records import NEVER_PUBLISHED, LastRecord, LastRecords


@st.composite
def tag_strategy(draw):
    score = round(draw(st.floats(0, 1)), 4)
    confidence = draw(st.sampled_from([score, None]))
    spelling = draw(st.just("target") | st.text())
    return Tag(spelling, score, confidence, draw(st.booleans()), draw(st.booleans()))


@st.composite
def record_strategy(draw):
    result = draw(
        st.none() | st.builds(ResultSummary, st.lists(tag_strategy()), st.lists(st.integers(0, 5)))
    )
    is_tombstone = not result and draw(st.booleans())
    return LastRecord(draw(st.integers(0, 2**40)), draw(st.binary()), is_tombstone, result)


def collect_keys(chunks):
    return {video for chunk in chunks for video in chunk.tolist()}


@given(st.lists(st.dictionaries(st.integers(0, 9), record_strategy())))
def test_last_records_match_a_dict_model(writes):
    records, expected, videos = LastRecords(), {}, np.arange(11)
    for write in writes:
        records.put(write)
        expected |= write
    last = [expected.get(video, NEVER_PUBLISHED) for video in videos]
    assert records.get(videos) == last
    assert records.get_offsets(videos).tolist() == [record.offset for record in last]
    assert records.get_histories(videos) == [record.history for record in last]
    histories = {
        k: v for keys, values in records.iter_histories() for k, v in zip(keys, values, strict=True)
    }
    assert histories == {
        video: record.history for video, record in expected.items() if record.history
    }

    results = {video: record.result for video, record in expected.items() if record.result}
    pairs = [(video, tag) for video, result in results.items() for tag in result.tags]
    assert records.result_count == len(results)
    assert records.tagged_count == len({video for video, _ in pairs})
    assert +records.count_videos_by_tag() == Counter(tag.tag for _, tag in pairs)
    for include_given in (False, True):
        assert collect_keys(records.iter_videos_with_tag("target".__eq__, include_given)) == {
            video for video, tag in pairs if tag.tag == "target" and include_given >= tag.given
        }
    assert collect_keys(records.iter_videos_with_term(lambda terms: terms == 3)) == {
        video for video, result in results.items() if 3 in result.search_terms
    }


def test_invalid_score_stays_outside_the_unit_interval():
    tags = [Tag("t", score, None, False) for score in (math.nan, math.inf, -1e30, 429497.0)]
    (records := LastRecords()).put({1: LastRecord(0, b"", False, ResultSummary(tags, []))})
    [last] = records.get(np.array([1]))
    assert [0 <= tag.score <= 1 for tag in last.result.tags] == [False] * 4

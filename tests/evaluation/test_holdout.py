import pytest

from coclick.errors import CoclickError
from coclick.evaluation.holdout import assign_popularity_groups, build_holdout_cases
from coclick.events.records import Video
from coclick.events.text import normalize_text

VIDEOS = [
    Video(f"v{n}", f"title {n}", tags=tuple(f"Tag {(n + 7 * k) % 50}" for k in range(n % 6)))
    for n in range(600)
]
ORIGINAL_TAGS = {video.video: [normalize_text(tag) for tag in video.tags] for video in VIDEOS}


@pytest.fixture(scope="module")
def cases():
    return build_holdout_cases(VIDEOS, normalize_text, seed=1)


def get_visible_tags(case):
    return [normalize_text(tag) for tag in case.video.tags]


def test_assignment_hides_every_tag_of_a_fifth_of_the_tagged_videos(cases):
    assert len(cases["assignment"]) == 100
    for case in cases["assignment"]:
        assert case.video.title
        assert not get_visible_tags(case)
        assert case.relevant_tags == set(ORIGINAL_TAGS[case.video.video]) != set()


def test_enrichment_hides_half_of_the_same_videos_tags(cases):
    multi_tag_videos = [
        case.video.video for case in cases["assignment"] if len(case.relevant_tags) > 1
    ]
    assert [case.video.video for case in cases["enrichment"]] == multi_tag_videos
    for case in cases["enrichment"]:
        original = ORIGINAL_TAGS[case.video.video]
        assert len(get_visible_tags(case)) == len(original) // 2
        assert sorted([*get_visible_tags(case), *case.relevant_tags]) == sorted(original)


def test_ranking_inserts_as_many_wrong_tags_at_random_positions(cases):
    for case, assignment_case in zip(cases["ranking"], cases["assignment"], strict=True):
        original = ORIGINAL_TAGS[assignment_case.video.video]
        assert [tag for tag in get_visible_tags(case) if tag in case.relevant_tags] == original
        assert len(set(get_visible_tags(case))) == 2 * len(original)
    assert (
        35 < sum(get_visible_tags(case)[0] in case.relevant_tags for case in cases["ranking"]) < 65
    )


def test_spelling_variant_of_a_held_out_tag_is_neither_visible_nor_inserted():
    videos = [Video(f"v{n}", tags=("Halo", "HALO", "xbox")) for n in range(100)]
    cases = build_holdout_cases(videos, normalize_text, seed=1)
    assert all(
        len(get_visible_tags(case)) == len(case.relevant_tags) == 1 for case in cases["enrichment"]
    )
    assert not any(case.relevant_tags & set(get_visible_tags(case)) for case in cases["enrichment"])
    assert cases["ranking"] == []


def test_split_depends_on_the_seed_but_not_on_input_order(cases):
    assert build_holdout_cases(VIDEOS[::-1], normalize_text, seed=1) == cases
    assert build_holdout_cases(VIDEOS, normalize_text, seed=2) != cases


def test_hidden_and_deleted_videos_do_not_count_towards_the_minimum():
    excluded = [Video("h", tags=("t",), visible=False), Video("d", tags=("t",), deleted=True)]
    with pytest.raises(CoclickError, match="at least 100 tagged videos, and there are 99"):
        build_holdout_cases([*VIDEOS[:119], *excluded], normalize_text, seed=1)


def test_videos_with_equal_clicks_are_in_the_same_group():
    assert set(assign_popularity_groups([3] * 10)) == {"tail"}
    assert assign_popularity_groups([0, 0]) == ["unclicked"] * 2


def test_whole_channels_are_held_out():
    videos = [Video(f"v{n}", tags=("a", f"t{n % 7}"), channel=f"c{n % 50}") for n in range(200)]
    held_out = [case.video for case in build_holdout_cases(videos, str, seed=1)["assignment"]]
    assert (len(held_out), len({video.channel for video in held_out})) == (40, 10)

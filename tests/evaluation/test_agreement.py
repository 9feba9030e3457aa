from coclick.evaluation.agreement import Agreement, compute_tag_agreements
from coclick.events.records import Video
from tests.support.taggers import build_trained_tagger, make_query_clicks, make_session_clicks


def test_agreement_matches_a_worked_example():
    # Group name -> (video count, given tag, query).
    groups = {
        "a": (8, "Red Car", "red car"),
        "b": (2, "other", "red car"),
        "c": (5, "Red Car", "fast red car"),
        "d": (5, "other", "red cars"),
        "e": (3, "other", "red wine"),
        "f": (2, "Red Car", "cars"),
        "untagged": (9, None, "red car"),
        "too few": (9, "boat", "boat"),
    }
    videos, clicks = [Video("linked", tags=("Red Car",))], make_session_clicks(["linked", "a0"])
    for group, (size, tag, query) in groups.items():
        for video in (f"{group}{n}" for n in range(size)):
            videos.append(Video(video, tags=(tag,) if tag else ()))
            clicks += make_query_clicks(query, video)
    [actual] = compute_tag_agreements(build_trained_tagger(videos, clicks))
    assert (actual.tag, actual.videos) == ("Red Car", 16)
    assert actual.methods == {
        "exact": Agreement(10, 8 / 10),
        "lm": Agreement(15, 13 / 15),
        "lm_stem": Agreement(20, 13 / 20),
        "lms": Agreement(23, 13 / 23),
        "lms_stem": Agreement(25, 15 / 25),
        "clickgraph": Agreement(11, 9 / 11),
    }

"""Lower bounds for tag quality on the real data. `make bench ARGS=quality` gives the figures."""

import pytest

from tests.support.data import Holdout
from tests.support.quality import DATASETS, TrainedTagger, evaluate_with_few_tags

# Assignment NDCG@10 of independent batch prototypes, and how far below it a method may be.
REFERENCES = {
    "cosine+wn": ({"movies": 0.196, "papers": 0.414, "sports": 0.526}, 0.02),
    "coclick+wn": ({"movies": 0.151, "papers": 0.373, "sports": 0.217}, 0.02),
    "coclick+tp": ({"movies": 0.141, "papers": 0.357, "sports": 0.240}, 0.02),
    "psvs+wn": ({"movies": 0.212, "sports": 0.535, "talks": 0.575, "rulings": 0.705}, 0),
    "psvs+tp": ({"movies": 0.152, "papers": 0.368, "sports": 0.494}, 0.03),
}
# In assignment and enrichment. Another machine's rounding moves a fit by about 0.002.
MIN_BLEND_NDCG = {
    "movies": (0.303, 0.262),
    "papers": (0.580, 0.450),
    "sports": (0.589, 0.525),
    "talks": (0.670, 0.626),
    "rulings": (0.766, 0.711),
}
# Of untagged and of tagged videos, at the default threshold.
MIN_RECALL = {"sports": (0.15, 0.06), "talks": (0.22, 0.06), "rulings": (0.44, 0.15)}
# Where tags are facts, a tag that was not hidden is wrong. Elsewhere, relevance is graded.
FACTUAL_DATASETS, MIN_PRECISION = ("sports", "rulings"), (0.75, 0.6)
# Of untagged videos in held-out channels: the minimum coverage and recall of main subjects.
MIN_GRADED = {"talks": (0.85, 0.33), "youtube2018": (0.90, 0.42)}


@pytest.mark.parametrize("name", DATASETS)
def test_every_method_reaches_its_minimum_ndcg_and_published_tags_are_precise(name, tmp_path):
    holdout = Holdout(name, tmp_path)
    tagger = TrainedTagger(holdout.videos, holdout.clicks)

    def compute_ndcg(method):
        scores = holdout.score_results(
            tagger.compute_results(holdout.get_held_out_videos(), method=method, min_score=0)
        )
        return scores["assignment_ndcg@10"], scores["enrichment_ndcg@10"]

    for method, (references, tolerance) in REFERENCES.items():
        assert name not in references or compute_ndcg(method)[0] >= references[name] - tolerance, (
            method
        )
    for ndcg, min_ndcg in zip(compute_ndcg("blend"), MIN_BLEND_NDCG[name], strict=True):
        assert ndcg >= min_ndcg
    if name in MIN_RECALL:
        audits = holdout.audit_results(tagger.compute_results()).values()
        for audit, min_recall, min_precision in zip(
            audits, MIN_RECALL[name], MIN_PRECISION, strict=True
        ):
            assert audit["recall"] >= min_recall
            if name in FACTUAL_DATASETS:
                assert audit["precision"] >= min_precision
                assert audit["claimed"] == pytest.approx(audit["precision"], abs=0.12)


@pytest.mark.parametrize("name", MIN_GRADED)
def test_channels_that_never_tag_get_relevant_tags(name, tmp_path):
    holdout = Holdout(name, tmp_path, "--by-channel")
    tagger = TrainedTagger(holdout.videos, holdout.clicks)
    grades = holdout.grade_results(tagger.compute_results(holdout.get_graded_videos()))["untagged"]
    assert grades["precision"] >= 0.85
    assert grades["main_share"] >= 0.5
    assert grades["coverage"] >= MIN_GRADED[name][0]
    assert grades["main_recall"] >= MIN_GRADED[name][1]


def test_missing_tags_are_added_to_incompletely_tagged_videos(tmp_path):
    holdout = Holdout("sports", tmp_path, "--halved", "0.8")
    results = TrainedTagger(holdout.videos, holdout.clicks).compute_results()
    audit = holdout.audit_results(results)["tagged"]
    assert audit["added"] > 400
    assert audit["precision"] > 0.75


@pytest.mark.parametrize("tagged_count", [0, 45])
def test_a_catalogue_with_few_tags_or_none_gets_mostly_relevant_tags(tagged_count, tmp_path):
    ndcg, published_count, precision = evaluate_with_few_tags("talks", tagged_count, tmp_path)
    assert ndcg >= 0.48
    assert published_count > 2000
    assert precision >= 0.5

import numpy as np
import pytest

from coclick.evaluation.baselines import fit_partial_least_squares, rank_by_frequency
from coclick.events.records import Video
from tests.support.taggers import build_tagger_inputs, dense_to_sparse, find_slots


@pytest.mark.parametrize(("dimensions", "rank"), [(4, 4), (100, 40)])
def test_pls_matches_dense_svd(dimensions, rank):
    random = np.random.default_rng(0)
    queries, clicks, videos = (
        random.random(shape) * (random.random(shape) < 0.3)
        for shape in ((70, 40), (70, 80), (80, 60))
    )
    model = fit_partial_least_squares(*map(dense_to_sparse, (queries, clicks, videos)), dimensions)
    latent = videos @ np.linalg.svd(queries.T @ clicks @ videos).Vh[:rank].T
    latent /= np.linalg.norm(latent, axis=1, keepdims=True)
    actual = model.video_similarity(dense_to_sparse(videos), dense_to_sparse(videos))
    assert actual == pytest.approx(latent @ latent.T, abs=1e-3)


def test_frequency_baseline_scores_a_tag_by_its_fraction_of_videos():
    tags = {"a": ("w", "x", "y"), "b": ("x", "y"), "c": ("x",), "d": ("z", "x")}
    videos = [Video(video, tags=given) for video, given in tags.items()]
    catalogue = build_tagger_inputs([*videos, Video("e", rejected_tags=("x",))], []).catalogue
    actual = rank_by_frequency(catalogue, find_slots(catalogue, "de"), top=1)
    assert [[(tag.tag, tag.score, tag.given) for tag in ranking] for ranking in actual] == [
        [("x", 1, True), ("y", 0.5, False), ("z", 0.25, True)],
        [("y", 0.5, False)],
    ]

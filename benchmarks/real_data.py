"""`coclick tag` compared with Omikuji on the real data in ../shared, if that is present."""

import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.measure import Cost, compare_costs, measure_command
from coclick.tagging.methods import METHODS
from coclick_workers.config.settings import Settings
from tests.support.data import SHARED, Holdout, parse_results
from tests.support.quality import AUDITED_DATASETS, DATASETS, TrainedTagger, evaluate_with_few_tags

_REPETITIONS = 3
_OMIKUJI_SKIPPED = "skipped Omikuji: benchmarks/requirements.txt is not installed"


def _measure_coclick(holdout: Holdout, output: Path) -> Cost:
    return measure_command("coclick_workers", "tag", *holdout.file_arguments, "--output", output)


def _measure_omikuji(holdout: Holdout, output: Path, encoder: str) -> Cost:
    return measure_command(
        "benchmarks.peers.omikuji_tagger", holdout.videos, holdout.clicks, output, encoder
    )


def _format_ndcg(holdout: Holdout, results: dict[str, dict[str, object]]) -> str:
    scores = holdout.score_results(results)
    return f"{scores['assignment_ndcg@10']:.3f} / {scores['enrichment_ndcg@10']:.3f}"


def run_speed() -> Iterator[str]:
    if not SHARED.is_dir():
        yield "skipped: needs the real data in ../shared"
        return
    with tempfile.TemporaryDirectory() as directory:
        papers, output = Holdout("papers", Path(directory)), Path(directory, "output")
        measure_coclick = partial(_measure_coclick, papers, output)
        if not find_spec("omikuji"):
            yield f"papers: {measure_coclick()}; {_OMIKUJI_SKIPPED}"
            return
        peer_cost, cost, ratio = compare_costs(
            partial(_measure_omikuji, papers, output, "none"), measure_coclick, _REPETITIONS
        )
        yield f"papers: {cost}; Omikuji {peer_cost}: {ratio:.2f} of its time"


def run_quality() -> Iterator[str]:
    """Yield NDCG@10 as assignment / enrichment, and the precision of the default output."""
    if not SHARED.is_dir():
        yield "skipped: needs the real data in ../shared"
        return
    with tempfile.TemporaryDirectory() as directory:
        for name in DATASETS:
            yield from (f"{name}, {line}" for line in _evaluate_dataset(name, Path(directory)))
        for name in ("youtube", "youtube2018", "pyvideo", "talks"):
            holdout = Holdout(name, Path(directory, f"{name}-by-channel"), "--by-channel")
            tagger = TrainedTagger(holdout.videos, holdout.clicks)
            ranked = tagger.compute_results(holdout.get_held_out_videos(), min_score=0)
            grades = holdout.grade_results(tagger.compute_results(holdout.get_graded_videos()))
            yield f"{name}, by channel: {_format_ndcg(holdout, ranked)}; {grades}"
        for tagged_count in (0, 45):
            ndcg, added_count, precision = evaluate_with_few_tags(
                "talks", tagged_count, Path(directory)
            )
            yield (
                f"talks, {tagged_count} tagged: NDCG@10 {ndcg:.3f};"
                f" {added_count} added, precision {precision:.2f}"
            )


def _evaluate_dataset(name: str, directory: Path) -> Iterator[str]:
    holdout = Holdout(name, directory / name)
    tagger = TrainedTagger(holdout.videos, holdout.clicks)
    runs: dict[str, dict[str, object]] = {method: {"method": method} for method in METHODS}
    runs["psvs+wn, untrained"] = {"method": "psvs+wn", "untrained": True}
    for label, options in runs.items():
        results = tagger.compute_results(holdout.get_held_out_videos(), min_score=0, **options)
        yield f"{label}: {_format_ndcg(holdout, results)}"
    if find_spec("omikuji"):
        _measure_omikuji(holdout, output := directory / "output", Settings().encoder)
        yield f"Omikuji: {_format_ndcg(holdout, parse_results(output.read_text()))}"
    else:
        yield _OMIKUJI_SKIPPED
    yield f"published: {holdout.audit_results(tagger.compute_results())}"
    if name in AUDITED_DATASETS:
        halved = Holdout(name, directory / name, "--halved", "0.8")
        results = TrainedTagger(halved.videos, halved.clicks).compute_results()
        yield f"published with tags halved: {halved.audit_results(results)}"

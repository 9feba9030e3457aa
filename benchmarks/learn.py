"""Throughput of PSVS's SGD at 200 dimensions, of LightFM's BPR, and of the `learn` worker."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from prometheus_client import REGISTRY
from scipy.sparse import coo_matrix, csr_matrix, save_npz

from benchmarks.measure import (
    Cost,
    compare_costs,
    drain_topics,
    measure_call,
    run_in_subprocess,
    send_sources,
    start_servers,
)
from benchmarks.peers.environments import PeerUnavailableError, create_environment
from benchmarks.site import SyntheticSite
from coclick.arrays.sparse import Matrix
from coclick.events.text import Analyzer
from coclick.similarity.features import inverse_frequencies, texts_of, tf_idf
from coclick.similarity.psvs import PROJECTION_ROWS, Psvs
from coclick_workers.config.settings import Settings
from coclick_workers.ingest.worker import Ingest
from coclick_workers.learn.worker import Learn
from coclick_workers.runtime.deployment import Deployment

_TRIPLET_COUNT, _PAPER_TRIPLET_COUNT, _REPETITIONS = 100_000, 2_000_000, 5
_LEARNING_RATE = Settings().learning_rate


def _build_features(site: SyntheticSite) -> tuple[Matrix, Matrix]:
    stems = Analyzer().stems
    videos = texts_of([stems(f"{video.title} {video.description}") for video in site.iter_videos()])
    idf = inverse_frequencies(videos)
    return tf_idf(texts_of(list(map(stems, site.queries))), idf), tf_idf(videos, idf)


def _measure_kernel(size: int, count: int) -> Cost:
    """Time SGD from a random start, where nearly all of the first 100,000 triplets update it."""
    site, psvs = SyntheticSite(size), Psvs.untrained()
    queries, videos = _build_features(site)
    negatives = np.random.default_rng(0).integers(size, size=count)
    triplets = np.column_stack([np.resize(site.edges[:, :2], (count, 2)), negatives])
    psvs.train(queries, videos, triplets[:1], _LEARNING_RATE)
    return measure_call(
        lambda: psvs.train(queries, videos, triplets, _LEARNING_RATE, prepared=True)
    )


def _measure_lightfm(python: Path, size: int) -> Cost:
    """Time LightFM on the same features, under the interpreter `python`."""
    site = SyntheticSite(size)
    queries, videos = (
        csr_matrix(
            (rows.data, rows.indices % PROJECTION_ROWS, rows.indptr),
            (rows.shape[0], PROJECTION_ROWS),
        )
        for rows in _build_features(site)
    )
    edges = np.resize(site.edges[:, :2], (_TRIPLET_COUNT, 2))
    clicks = coo_matrix((np.ones(_TRIPLET_COUNT), edges.T), (len(site.queries), size))
    with tempfile.TemporaryDirectory() as directory:
        for name, matrix in {"clicks": clicks, "queries": queries, "videos": videos}.items():
            save_npz(Path(directory, name), matrix, compressed=False)
        script = Path(__file__).parent / "peers" / "lightfm_bpr.py"
        return Cost(*json.loads(subprocess.check_output([python, "-I", script, directory])))


def _measure_worker(settings: Settings) -> tuple[Cost, int]:
    """Return the cost and count of training on the topic's triplets, excluding startup."""
    deployment = Deployment.connect(settings)
    deployment.on_demand = True
    worker, partition = Learn(deployment), (deployment.topics.triplets, 0)
    while not (worker.trainer and _read_trained_count()):
        worker.step(0.05)
    end, initial_count = (
        deployment.log.get_end_offsets([partition])[partition],
        _read_trained_count(),
    )

    def train() -> None:
        while worker.consumer.positions[partition] < end:
            worker.step(0.01)

    cost = measure_call(train)
    worker.consumer.close()
    return cost, _read_trained_count() - initial_count


def _read_trained_count() -> int:
    return int(REGISTRY.get_sample_value("coclick_triplets_trained_total", {"source": "live"}) or 0)


def _compare_with_lightfm(size: int) -> str:
    measure_kernel = partial(run_in_subprocess, _measure_kernel, size, _TRIPLET_COUNT)
    try:
        python = create_environment("lightfm", "lightfm-next==1.19.0", ">=3.12,<3.14")
    except PeerUnavailableError as error:
        return f"kernel: {_format_throughput(measure_kernel())}; skipped LightFM: {error}"
    kernel, peer, ratio = compare_costs(
        measure_kernel, partial(_measure_lightfm, python, size), _REPETITIONS
    )
    return (
        f"kernel: {_format_throughput(kernel)},"
        f" {ratio:.1f} times LightFM's {_format_throughput(peer)}"
    )


def _format_throughput(cost: Cost) -> str:
    return f"{_TRIPLET_COUNT / cost.seconds:,.0f} triplets/s ({cost})"


def run(size: int) -> Iterator[str]:
    yield _compare_with_lightfm(size)
    cost = run_in_subprocess(_measure_kernel, size, _PAPER_TRIPLET_COUNT)
    yield f"2M triplets in the kernel: {cost}"
    with start_servers() as create_settings:
        settings, site = create_settings(), SyntheticSite(size)
        deployment = Deployment.connect(settings)
        ingest = Ingest(deployment)
        for source in (site.iter_videos(), site.iter_click_log()):
            send_sources(deployment, source)
            drain_topics(deployment, ingest, *deployment.topics.inputs)
        # No model is saved, so every run of the worker reads the same triplets.
        _, triplets = run_in_subprocess(_measure_worker, settings)
        cost, _, ratio = compare_costs(
            lambda: run_in_subprocess(_measure_worker, settings)[0],
            partial(run_in_subprocess, _measure_kernel, size, triplets),
            _REPETITIONS,
        )
    yield (
        f"worker: {triplets / cost.seconds:,.0f} triplets/s ({cost}),"
        f" {ratio:.2f} of the kernel's rate on {triplets:,} triplets"
    )

"""Latency of the other commands and the API routes, at two catalogue sizes."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import coclick
from benchmarks.measure import (
    WAIT_TIMEOUT,
    measure_call,
    measure_command,
    run_in_subprocess,
    start_deployment,
)
from benchmarks.site import SyntheticSite
from coclick.store.tables.counts import read_totals
from coclick_workers.runtime.deployment import Deployment
from tests.support.cli import run_coclick as run_command
from tests.support.cli import wait_until
from tests.support.data import write_jsonl
from tests.support.old_release import extract_old_release

_CLICKS_PER_VIDEO, _REQUEST_COUNT = 20, 9
# `(label, seconds)` pairs.
Timings = Iterator[tuple[str, float]]


def _time_command(*arguments: object, **variables: object) -> float:
    env = {name: str(value) for name, value in variables.items()}
    return measure_command("coclick_workers", *arguments, **env).seconds


def _time_python_api(videos: Path, clicks: Path) -> float:
    return measure_call(partial(coclick.tag, videos=videos, clicks=clicks)).seconds


def _time_file_commands(videos: Path, clicks: Path) -> Timings:
    for command in ("evaluate", "explain v3", "vocabulary", "related videos", "related queries"):
        yield command, _time_command(*command.split(), "--videos", videos, "--clicks", clicks)
    yield "coclick.tag", run_in_subprocess(_time_python_api, videos, clicks)


def _time_routes(site: SyntheticSite, url: str) -> Timings:
    videos = list(islice(site.iter_videos(), 1, 3 * _REQUEST_COUNT, 3))

    def get(route: str, **query: str) -> None:
        urlopen(f"{url}/api/{route}?{urlencode(query)}").read()

    def post(route: str, **body: object) -> None:
        headers = {"Content-Type": "application/json"}
        urlopen(Request(f"{url}/api/{route}", json.dumps(body).encode(), headers)).read()

    def time_request(send_request: Callable[[int], None]) -> float:
        return median(
            measure_call(partial(send_request, index)).seconds for index in range(_REQUEST_COUNT)
        )

    yield (
        "serve, to the first page of the review queue",
        measure_call(partial(_wait_for_queue, post)).seconds,
    )
    for route in ("video", "similar", "related/videos", "review/video"):
        yield (
            f"GET {route}",
            time_request(lambda index, route=route: get(route, id=videos[index].video)),
        )
    yield (
        "GET related/queries",
        time_request(lambda index: get("related/queries", q=site.queries[index])),
    )
    yield "GET search", time_request(lambda index: get("search", q=videos[index].title[:9]))
    yield "GET tag", time_request(lambda index: get("tag", name=videos[index].tags[0]))
    for route in ("tags", "status", "review/findings"):
        yield f"GET {route}", time_request(lambda _, route=route: get(route))
    pairs = [{"video": video.video, "tag": video.tags[0]} for video in videos]
    yield (
        "GET review/evidence",
        time_request(
            lambda index: get("review/evidence", id=pairs[index]["video"], tag=pairs[index]["tag"])
        ),
    )
    yield (
        "POST review/suggestions",
        time_request(lambda index: post("review/suggestions", seat=str(index))),
    )
    yield (
        "POST review/verdicts",
        time_request(
            lambda index: post("review/verdicts", verdicts=[pairs[index] | {"verdict": "accept"}])
        ),
    )


def _wait_for_queue(post: Callable[..., None]) -> None:
    while True:
        try:
            return post("review/suggestions", seat="first")
        except OSError as error:
            # The server returns 503 while it loads.
            if getattr(error, "code", None) != 503:
                raise
            time.sleep(0.05)


def _time_server_commands(site: SyntheticSite, videos: Path, clicks: Path) -> Timings:
    with start_deployment() as (cluster, _):
        yield "send", _time_command("send", "--videos", videos, "--clicks", clicks, **cluster.env)
        _, learn, _ = cluster.start_workers()
        cluster.run_command("status", "--wait", timeout=WAIT_TIMEOUT)
        learn.stop()
        yield "export", _time_command("export", **cluster.env)
        yield "forget", _time_command("forget", "--user", "u1", **cluster.env)
        server = cluster.start_process("serve", "--review", COCLICK_LISTEN="127.0.0.1:0")
        yield from _time_routes(site, server.wait_for_log(r"(http://[\d.:]+)")[1])


def _time_migration(site: SyntheticSite, videos: Path, clicks: Path) -> Timings:
    with start_deployment() as (cluster, settings):
        old_env = cluster.env | extract_old_release(cluster.directory)
        run_command("send", "--videos", videos, "--clicks", clicks, env=old_env)
        workers = cluster.start_process("run", **old_env)
        run_command("status", "--wait", env=old_env, timeout=WAIT_TIMEOUT)
        workers.stop()
        yield (
            "the migration from 0.1.0",
            measure_call(partial(Deployment.connect, settings)).seconds,
        )
        wait_until(lambda: read_totals(cluster.store).videos == site.size)


def _collect_timings(size: int) -> dict[str, float]:
    site = SyntheticSite(size)
    with tempfile.TemporaryDirectory() as temp_directory:
        videos = write_jsonl(Path(temp_directory, "videos.jsonl"), list(site.iter_videos()))
        rows = site.sample_clicks(size * _CLICKS_PER_VIDEO, with_users=True)
        files = videos, write_jsonl(Path(temp_directory, "clicks.jsonl"), rows)
        return dict(
            [
                *_time_server_commands(site, *files),
                *_time_migration(site, *files),
                *_time_file_commands(*files),
            ]
        )


def run(size: int) -> Iterator[str]:
    small, large = _collect_timings(size // 10), _collect_timings(size)
    for name, seconds in small.items():
        yield f"{name}: {seconds:.3f} s at {size // 10:,} videos, {large[name]:.3f} s at {size:,}"

"""`coclick tag` on synthetic files, compared with release 0.1.0."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import compare_costs, measure_command
from benchmarks.site import SyntheticSite
from tests.support.data import write_jsonl
from tests.support.old_release import extract_old_release

_CLICKS_PER_VIDEO = 20


def run(size: int) -> Iterator[str]:
    """Run the smallest size first and repeatedly, which also warms numba's cache."""
    with tempfile.TemporaryDirectory() as directory:
        temp_directory = Path(directory)
        for video_count, repetitions in ((300, 5), (size, 1)):
            site = SyntheticSite(video_count)
            clicks = site.sample_clicks(video_count * _CLICKS_PER_VIDEO, with_users=True)
            measure_tag = partial(
                measure_command,
                *("coclick_workers", "tag", "--output", temp_directory / "tags.jsonl"),
                *(
                    "--videos",
                    write_jsonl(temp_directory / "videos.jsonl", list(site.iter_videos())),
                ),
                *("--clicks", write_jsonl(temp_directory / "clicks.jsonl", clicks)),
            )
            old_cost, new_cost, ratio = compare_costs(
                partial(measure_tag, **extract_old_release(temp_directory)),
                measure_tag,
                repetitions,
            )
            yield (
                f"{video_count:,} videos: {new_cost}; 0.1.0 {old_cost}: {ratio:.2f} of its time,"
                f" {new_cost.cpu_seconds / old_cost.cpu_seconds:.2f} of its CPU"
            )

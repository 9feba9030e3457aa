"""`make bench ARGS="ingest learn"` runs some of the benchmarks; with no names, all of them."""

import argparse
from collections.abc import Callable, Iterator

from benchmarks import (
    approximation,
    files,
    ingest,
    interfaces,
    learn,
    live,
    real_data,
    retag,
    scale,
    verdicts,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--videos", type=int, default=100_000, help="base catalogue size")
    parser.add_argument("--rate", type=int, default=15_000, help="clicks per second in live")
    parser.add_argument("--minutes", type=float, default=10, help="duration of live")
    options = parser.parse_args()
    size = options.videos
    benchmarks: dict[str, Callable[[], Iterator[str]]] = {
        "ingest": lambda: ingest.run(size),
        "learn": lambda: learn.run(size),
        "tag": real_data.run_speed,
        "files": lambda: files.run(size // 2),
        "retag": lambda: retag.run(10 * size),
        "approximation": lambda: approximation.run(size),
        "live": lambda: live.run(size, options.rate, options.minutes),
        "scale": lambda: scale.run(10 * size),
        "interfaces": lambda: interfaces.run(size // 10),
        "idle": live.run_idle,
        "quality": real_data.run_quality,
        "verdicts": verdicts.run,
    }
    if set(options.names) - set(benchmarks):
        parser.error(f"choose from {', '.join(benchmarks)}")
    for name in options.names or benchmarks:
        print(f"== {name}", flush=True)
        for line in benchmarks[name]():
            print(line, flush=True)


if __name__ == "__main__":
    main()

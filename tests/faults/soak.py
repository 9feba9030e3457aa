"""The soak test, `make faults`: seeded runs, each with its own servers and its own audit."""

import argparse
import os
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from tests.faults import audit, faults, input_streams
from tests.faults.harness import REDIS_KINDS, FaultHarness

_REDIS_FAULTS = ("empty", "fill", "fail", "lose", "restore")
# How far the recall of missing tags may fall below the baseline's.
_TOLERANCE = 0.05


class Outcome(NamedTuple):
    fault_counts: Counter
    record_count: int
    failures: list[str]


def schedule_faults(harness):
    """Yield `(names, fault)` in endless rounds of every fault, with the Redis faults twice.

    Kills at a failpoint are combined across up to three workers, and so are pauses.
    """
    faults_by_name = faults.list_faults(harness)
    names = [*faults_by_name, *(name for name in faults_by_name if name.startswith(_REDIS_FAULTS))]
    while True:
        remaining = harness.random.sample(names, len(names))
        while remaining:
            combined_names = [remaining.pop(0)]
            fault = faults_by_name[combined_names[0]]
            for name in list(remaining):
                if combined := faults.combine_faults(fault, faults_by_name[name]):
                    fault = combined
                    combined_names.append(name)
                    remaining.remove(name)
            yield combined_names, fault


def run_soak(seed, redis, min_faults, method):
    directory, fault_counts = Path(tempfile.mkdtemp(prefix=f"coclick-soak-{seed}-")), Counter()
    log, started = partial(print, f"seed {seed}, {redis}:", flush=True), time.monotonic()
    log(f"logs are in {directory}")
    settings = {
        "COCLICK_METHOD": method,
        "COCLICK_MODEL_INTERVAL": 120,
        "COCLICK_RETAG_INTERVAL": 1,
    }
    harness = FaultHarness(
        directory, input_streams.generate_rows(seed), seed, redis=redis, **settings
    )
    try:
        with harness:
            harness.send_rows(3000)
            harness.rows_per_second, harness.timeout = 60, 600
            for names, fault in schedule_faults(harness):
                elapsed = time.monotonic() - started
                log(f"{elapsed:4.0f} s {fault_counts.total():3} {', '.join(names)}")
                fault(harness)
                harness.wait_for_recovery()
                fault_counts.update(names)
                if fault_counts.total() >= min_faults:
                    break
            failures = _find_failures(harness, input_streams.get_missing_tags(seed), log)
    except Exception:
        failures = [traceback.format_exc()]
    log(
        f"{fault_counts.total()} faults over {len(harness.sent_rows):,} records:",
        *failures[:20] or ["passed"],
    )
    return Outcome(fault_counts, len(harness.sent_rows), failures)


def _find_failures(harness, missing, log):
    results, fresh = harness.get_converged_and_fresh_results()
    stale = [video for video in results | fresh if results.get(video) != fresh.get(video)]
    recall, baseline = (
        audit.compute_recall_at_5(run_results, missing)
        for run_results in (results, harness.run_baseline())
    )
    log(f"{len(results)} results find {recall:.3f} of missing tags, baseline {baseline:.3f}")
    failures = harness.find_discrepancies()
    failures += [f"{video} is {results.get(video)}, not {fresh.get(video)}" for video in stale]
    return failures + ["too few missing tags are found"] * (recall < baseline - _TOLERANCE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--faults", type=int, default=50, help="minimum faults in each run")
    parser.add_argument("--seed", type=int, default=1, help="of the first run")
    parser.add_argument("--redis", nargs="+", choices=REDIS_KINDS, default=list(REDIS_KINDS))
    parser.add_argument("--method", default="blend")
    parser.add_argument("--parallel", type=int, default=3, metavar="RUNS")
    options = parser.parse_args()
    # A broker that is restarted often does better without the optimising compiler.
    os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1"
    # Compile the kernels once, instead of in every run concurrently.
    import_module("tests.faults.preloaded")
    seeds = range(options.seed, options.seed + options.runs)
    run_one = partial(run_soak, min_faults=options.faults, method=options.method)
    with ProcessPoolExecutor(options.parallel, max_tasks_per_child=1) as pool:
        outcomes = list(pool.map(run_one, seeds, cycle(options.redis)))
    fault_counts, failed = (
        sum((outcome.fault_counts for outcome in outcomes), Counter()),
        [outcome for outcome in outcomes if outcome.failures],
    )
    print(*(f"{count:5} {name}" for name, count in sorted(fault_counts.items())), sep="\n")
    print(
        f"{fault_counts.total():,} faults of {len(fault_counts)} kinds over"
        f" {sum(outcome.record_count for outcome in outcomes):,} records:"
        f" {len(failed)} of {len(outcomes)} runs failed"
    )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()

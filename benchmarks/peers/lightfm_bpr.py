"""Time one epoch of LightFM's BPR: `python lightfm_bpr.py DIRECTORY`.

This runs in LightFM's own environment, so it cannot import coclick. DIRECTORY contains the sparse
matrices `clicks.npz`, `queries.npz` and `videos.npz`. It prints the fields of a `Cost` as JSON.
"""

import json
import re
import sys
import time
from pathlib import Path

from lightfm import LightFM
from scipy.sparse import load_npz


def main(directory: Path) -> None:
    matrices = [load_npz(directory / f"{name}.npz") for name in ("clicks", "queries", "videos")]
    model = LightFM(no_components=200, loss="bpr", random_state=0)
    # Allocate the parameters before the timer starts.
    model.fit_partial(*matrices, epochs=0)
    start_time, start_cpu = time.perf_counter(), time.process_time()
    model.fit_partial(*matrices, num_threads=1)
    seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu
    [peak_kib] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps([seconds, cpu_seconds, int(peak_kib) * 1024 / 1e6]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

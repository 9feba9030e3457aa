"""Process-wide settings for speed and memory."""

import ctypes
import gc
import os


def tune_process() -> None:
    """Limit native thread pools and raise the GC threshold. Call it before importing numpy."""
    # The matrices are small, and idle BLAS or faiss threads would spin on other workers' cores.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    # A batch creates tens of thousands of short-lived objects, which the default threshold rescans
    # often.
    gc.set_threshold(200_000, 10, 10)


def lower_gc_threshold() -> None:
    """Collect more often in servers: Kafka polls leave cycles, about 100 MB per 200,000 objects."""
    gc.set_threshold(10_000, 10, 10)


def release_free_memory() -> None:
    """Return freed heap memory to the OS, which glibc does not do unasked.

    Call after large jobs.
    """
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)

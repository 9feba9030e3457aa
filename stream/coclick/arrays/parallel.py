"""A thread pool for array work. Compiled kernels and BLAS release the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

# About half of a batch's time is spent in the interpreter, so more threads only wait for the GIL.
_THREAD_COUNT = 2


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Apply `function` to `items` in threads, and return the results in order."""
    if len(items) < _THREAD_COUNT:
        return list(map(function, items))
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        return list(pool.map(function, items))

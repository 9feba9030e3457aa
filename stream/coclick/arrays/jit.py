"""Just-in-time compilation with numba."""

from collections.abc import Callable
from typing import Any, cast

import numba


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first call. The code is cached on disk and releases the GIL."""
    return cast(Function, numba.njit(cache=True, nogil=True, fastmath=True)(function))

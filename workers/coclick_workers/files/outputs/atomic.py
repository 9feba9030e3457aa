"""Atomic replacement of output files."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from coclick.errors import CoclickError


@contextmanager
def open_atomic_output(path: Path | None) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` if the block exits without an error.

    Standard output (`path` is None or "-"), devices and pipes are written directly.
    """
    if path is None or path == Path("-"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as device:
                yield device
            return
        target = path.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".coclick-") as directory:
            with (temporary_path := Path(directory, target.name)).open("wb") as file:
                yield file
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            temporary_path.replace(target)
    except OSError as error:
        raise CoclickError(f"cannot write {path} ({error.strerror}): check the path") from None

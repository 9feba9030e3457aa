"""Write tagging results as JSON Lines or as a table."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

from coclick.events.records import Result
from coclick.formats.writers import exports
from coclick.store.primitives import Store
from coclick_workers.files.outputs.tags import MarkedTagRow, TagRow, iter_tag_rows


def write_results(
    results: Iterable[Result],
    get_store: Callable[[], Store],
    file: IO[bytes],
    path: Path | None,
    mark_hidden: bool = False,
) -> None:
    """Write `results` in the format of `path`. Only tables call `get_store`, to read titles.

    With `mark_hidden`, a table has the column `visible`.
    """
    if exports.is_table(name := str(path)):
        rows = iter_tag_rows(results, get_store(), mark_hidden)
        exports.write_rows(rows, MarkedTagRow if mark_hidden else TagRow, file, name)
    else:
        exports.write_rows(results, Result, file, name)

"""Selection of the data files in a directory or a zip archive, and their partition columns."""

import logging
import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from urllib.parse import unquote

from coclick.errors import CoclickError
from coclick.events.records import InvalidEventError
from coclick.formats.readers.payloads import decode_payload
from coclick.formats.readers.row_schema import Rows, RowSchema

logger = logging.getLogger(__name__)

_DATA_SUFFIX = re.compile(r"(?i)\.(?:jsonl?|ndjson|[ct]sv|xlsx|parquet)(?:\.gz|\.zstd?)?$")
# Hidden files, Office's lock files, and directories such as `_temporary` and `__MACOSX`.
_HIDDEN_PATH = re.compile(r"(?:^|/)(?:\.|~\$|_[^/=]*/)")
# Delta Lake, Hudi and Iceberg retain data files that are no longer part of the table.
_TABLE_LOG = re.compile(r"(?:^|/)(?:_delta_log/|\.hoodie/|metadata/snap-[^/]*\.avro$)")


def select_members(paths: Iterable[str], name: str) -> list[str]:
    """Return the data files among the relative `paths` of the directory or archive `name`.

    These are the files with a data suffix or, if there is none (as in Hive's output), all files.
    They are sorted with numbers in numeric order, because a later record replaces an earlier one.
    """
    paths = sorted(paths, key=lambda path: re.sub(r"[0-9]+", lambda n: n[0].zfill(20), path))
    if any(map(_TABLE_LOG.search, paths)):
        raise CoclickError(
            f"{name} holds a Delta Lake, Hudi or Iceberg table: export it as Parquet"
        )
    # Markers such as `_SUCCESS` have no data suffix. A video id may also start with an underscore.
    visible = [
        path
        for path in paths
        if not _HIDDEN_PATH.search(path)
        and (_DATA_SUFFIX.search(path) or not PurePosixPath(path).name.startswith("_"))
    ]
    skipped = [path for path in visible if not _DATA_SUFFIX.search(path)]
    if not 0 < len(skipped) < len(visible):
        return visible
    logger.warning(
        "%s: skipped %d of %d files, such as %r, which lack a data suffix such as .csv or .json",
        *(name, len(skipped), len(visible), skipped[0]),
    )
    return list(filter(_DATA_SUFFIX.search, visible))


def annotate_rows(rows: Rows, path: str, schema: RowSchema) -> Rows:
    """Prefix each location with `path`, and add the columns of its `column=value` directories."""
    directories = (part.partition("=") for part in PurePosixPath(path).parent.parts)
    partition = {
        column: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for column, separator, value in directories
        if separator and schema.uses_column(column)
    }
    for location, row in rows:
        for record in _decode_records(row) if partition else [row]:
            yield f"{path}, {location}", partition | record if isinstance(record, dict) else record


def _decode_records(row: object) -> list[object]:
    try:
        decoded = decode_payload(row) if isinstance(row, bytes) else row
    except InvalidEventError as error:
        return [error]
    return decoded if isinstance(decoded, list) else [decoded]

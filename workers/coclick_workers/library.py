"""The implementation of `coclick.tag`."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from coclick.errors import CoclickError
from coclick.formats.writers.exports import to_arrow
from coclick_workers.cli.options import parse_settings
from coclick_workers.cli.tag import build_in_memory_pipeline
from coclick_workers.files.outputs.tags import TagRow, iter_tag_rows


def tag(videos: object, clicks: object, verdicts: object, settings: Mapping[str, object]) -> Any:
    inputs = _to_input_list(videos), _to_input_list(clicks), _to_input_list(verdicts)
    if not any(inputs[:2]):
        raise CoclickError("there is nothing to read: give clicks, videos or both")
    pipeline = build_in_memory_pipeline(
        parse_settings(settings, "input", "tagging", "secret"), *inputs
    )
    pipeline.train_and_retag()
    return to_arrow(iter_tag_rows(pipeline.export_results(), pipeline.store), TagRow).read_all()


def _to_input_list(argument: object) -> list[object]:
    """Normalize `argument` to a list of inputs. A list of mappings is one input: its rows."""
    inputs = [] if argument is None else [argument]
    if isinstance(argument, list | tuple) and not any(isinstance(row, Mapping) for row in argument):
        inputs = list(argument)
    return [Path(item) if isinstance(item, str | PathLike) else item for item in inputs]

"""Opening of input files and tables as event sources, with a logged summary of their contents."""

import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import batched
from pathlib import Path
from typing import IO, cast

from tqdm import tqdm

from coclick.errors import CoclickError
from coclick.events.records import Event, InvalidEventError, Search
from coclick.formats.parsing.event_builders import SearchRowError
from coclick.formats.parsing.files import Outcomes, parse_rows, read_events
from coclick.formats.parsing.parser import InputKind, Parser, Skipped
from coclick.formats.readers.files import read_directory
from coclick_workers.config.settings import Settings
from coclick_workers.files.inputs import normalization, session_searches
from coclick_workers.files.inputs.summary import InputSummary, logger
from coclick_workers.files.inputs.tables import read_table
from coclick_workers.runtime.logs import PROGRESS_BAR_OPTIONS, replace_unprintable

_MAX_LOGGED_ERRORS = 10
_STDIN = Path("-")


@contextmanager
def open_sources(
    settings: Settings,
    videos: Sequence[object],
    clicks: Sequence[object],
    verdicts: Sequence[object] = (),
) -> Iterator[list[Iterable[Event]]]:
    """Yield a lazy event source per input, videos first. Each input is a `Path` or a table.

    The summary of everything that was read is logged on exit.
    """
    paths = [path for path in (*videos, *clicks, *verdicts) if isinstance(path, Path)]
    if paths.count(_STDIN) > 1:
        raise CoclickError("only one file can be read from standard input")
    _validate_encoding(settings.encoding)
    inputs: dict[InputKind, Sequence[object]] = {
        "videos": videos,
        "clicks": clicks,
        "verdicts": verdicts,
    }
    parsers = {
        kind: Parser(kind, settings.field, settings.where) for kind in inputs if inputs[kind]
    }
    summary, id_normalizer = InputSummary(parsers), normalization.IdNormalizer()
    for parser in parsers.values():
        parser.strip_fragment = id_normalizer.strip_fragment

    def iter_events(source: object, parser: Parser) -> Iterator[Event]:
        if isinstance(source, Path):
            name = "standard input" if source == _STDIN else str(source)
            outcomes = _read_file(source, name, parser, settings.encoding)
        else:
            name = parser.kind
            outcomes = parse_rows(read_table(source, name, parser), parser)
        if parser.kind == "clicks":
            outcomes = session_searches.attribute_clicks(outcomes, parser)
        outcomes = id_normalizer.normalize_ids(outcomes)
        if normalization.has_one_row_per_tag(parser):
            outcomes = normalization.merge_tag_rows(outcomes)
        events = _filter_events(outcomes, name, may_be_empty=parser.kind == "verdicts")
        for batch in batched(events, 1000):
            summary.add(batch)
            yield from batch

    yield [
        iter_events(source, parser) for kind, parser in parsers.items() for source in inputs[kind]
    ]
    logger.info("%s", summary.format_totals())
    for warning in summary.find_warnings(has_concepts=bool(settings.concepts)):
        logger.warning("%s", replace_unprintable(warning))


def _validate_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except LookupError, ValueError:
        raise CoclickError(f"unknown --encoding {encoding!r}: give one such as cp1252") from None


def _read_file(path: Path, name: str, parser: Parser, encoding: str | None) -> Outcomes:
    is_stdin = path == _STDIN
    try:
        if not is_stdin and path.is_dir():
            yield from parse_rows(read_directory(path, parser, encoding), parser)
            return
        with (
            nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb") as file,
            tqdm.wrapattr(
                file,
                "read",
                None if is_stdin else path.stat().st_size or None,
                desc=path.name,
                **PROGRESS_BAR_OPTIONS,
            ) as stream,
        ):
            yield from read_events(cast(IO[bytes], stream), name, parser, encoding)
    except OSError as error:
        name = error.filename or name
        raise CoclickError(f"cannot read {name} ({error.strerror}): check the path") from None


def _filter_events(outcomes: Outcomes, name: str, may_be_empty: bool) -> Iterator[Event]:
    """Yield the valid events and log the errors. Raise `CoclickError` if no row is usable."""
    counts: Counter[str] = Counter()
    errors: list[str] = []
    search_row_error = ""
    for location, outcome in outcomes:
        if isinstance(outcome, SearchRowError):
            counts["skipped"] += 1
            search_row_error = search_row_error or f"{location}: {outcome.detail}"
        elif isinstance(outcome, InvalidEventError):
            counts["rejected"] += 1
            if len(errors) < _MAX_LOGGED_ERRORS:
                errors.append(replace_unprintable(f"{location}: {outcome.detail}"))
        elif isinstance(outcome, Skipped):
            counts["skipped"] += outcome is Skipped.IGNORED
        else:
            counts["searches" if isinstance(outcome, Search) else "used"] += 1
            yield outcome
    if not (counts["used"] or counts["searches"] or (may_be_empty and not errors)):
        if errors or search_row_error:
            cause = replace_unprintable(search_row_error) or errors[0]
        elif counts["skipped"]:
            cause = "its rows were all skipped, as empty or not clicks; check --field and --where"
        else:
            cause = "it is empty"
        raise CoclickError(f"{name} has no usable row: {cause}")
    for error in errors:
        logger.warning("%s, %s", name, error)
    if counts["rejected"] or counts["skipped"]:
        totals = ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)
        logger.log(logging.WARNING if errors else logging.INFO, "%s: %s", name, totals)

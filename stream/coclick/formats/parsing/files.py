"""Parsing of whole files and tables into events."""

from collections.abc import Iterator
from typing import IO

from coclick.events.records import InvalidEventError
from coclick.formats.parsing.parser import Outcome, Parser
from coclick.formats.parsing.payloads import parse_line
from coclick.formats.readers.files import read_rows
from coclick.formats.readers.row_schema import Rows

# Pairs of a row's location, such as "line 7", and one of its outcomes.
type Outcomes = Iterator[tuple[str, Outcome]]


def read_events(
    stream: IO[bytes], name: str, parser: Parser, encoding: str | None = None
) -> Outcomes:
    """Parse each row of `stream`. Raise `CoclickError` if the rest of the file is unreadable."""
    return parse_rows(read_rows(stream, name, parser, encoding), parser)


def parse_rows(rows: Rows, parser: Parser) -> Outcomes:
    for location, row in rows:
        if isinstance(row, InvalidEventError):
            yield location, row
            continue
        for outcome in parse_line(parser, row) if type(row) is bytes else parser.parse(row):
            yield location, outcome

"""Shortcuts for running bytes and rows through the readers and the parser."""

import io

from coclick.events.records import InvalidEventError
from coclick.formats.parsing.files import read_events
from coclick.formats.parsing.parser import Parser


def read_with_locations(data, name="log", kind="clicks", encoding=None, **settings):
    data = data.encode() if isinstance(data, str) else data
    return list(read_events(io.BytesIO(data), name, Parser(kind, **settings), encoding))


def read_outcomes(*arguments, **settings):
    return [outcome for _, outcome in read_with_locations(*arguments, **settings)]


def parse_row(row, kind="clicks", **settings):
    [outcome] = Parser(kind, **settings).parse(row)
    return outcome


def to_comparable(outcomes):
    return [
        (outcome.reason, outcome.detail) if isinstance(outcome, InvalidEventError) else outcome
        for outcome in outcomes
    ]

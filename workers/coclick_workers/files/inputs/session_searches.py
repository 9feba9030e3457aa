"""Attribution of clicks without a query to the preceding search of their session."""

import pickle
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import batched
from tempfile import TemporaryFile
from typing import TypeGuard

from coclick.events.records import Click, InvalidEventError
from coclick.formats.parsing.files import Outcomes
from coclick.formats.parsing.parser import Outcome, Parser

MAX_CLICK_DELAY_MS = 30 * 60_000
# Rows are streamed in batches of this size until one contains a search.
_BATCH_ROWS = 10_000
# Far enough from any real time that a row without a time only matches another one.
_NO_TIME = -2 * MAX_CLICK_DELAY_MS


class _SearchIndex:
    """Searches by visitor and time, in a temporary database so that memory use is bounded."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute(
            "CREATE TABLE searches (visitor, time, row_index, query,"
            " PRIMARY KEY (visitor, time, row_index)) WITHOUT ROWID"
        )
        self.is_empty = True

    def add_search(self, search: Click, row_index: int) -> None:
        if position := _get_position(search):
            self._database.execute(
                "REPLACE INTO searches VALUES (?, ?, ?, ?)", (*position, row_index, search.query)
            )
            self.is_empty = False

    def find_query(self, click: Click, row_index: int) -> str:
        """Return the query of the latest search before `click`. Row order breaks ties in time."""
        if not (position := _get_position(click)):
            return ""
        visitor, time = position
        row = self._database.execute(
            "SELECT query FROM searches WHERE visitor = ? AND time BETWEEN ? AND ?"
            " AND (time < ? OR row_index <= ?) ORDER BY time DESC, row_index DESC LIMIT 1",
            (visitor, time - MAX_CLICK_DELAY_MS, time, time, row_index),
        ).fetchone()
        return str(row[0]) if row else ""

    def close(self) -> None:
        self._database.close()


def _get_position(event: Click) -> tuple[str, int] | None:
    """Return `(visitor, time)`. A user needs a time, because only a session is short by itself."""
    if event.session:
        return f"s{event.session}", _NO_TIME if event.time is None else event.time
    return (f"u{event.user}", event.time) if event.user and event.time is not None else None


def _lacks_query(outcome: Outcome) -> TypeGuard[Click]:
    return type(outcome) is Click and not (outcome.query or outcome.query_id)


def attribute_clicks(outcomes: Outcomes, parser: Parser) -> Outcomes:
    """Set the query of each click that has none. `outcomes` must be lazily parsed by `parser`.

    Exports are often not sorted by time. So once a file has both a search and such a click, its
    remaining events are spooled to disk until all searches are known. Their order is preserved.
    """
    row_count = spooled_batches = 0

    def number_rows() -> Iterator[tuple[int, str, Outcome]]:
        nonlocal row_count
        for location, outcome in outcomes:
            yield row_count, location, outcome
            row_count += 1

    with closing(_SearchIndex()) as searches, TemporaryFile() as spool:
        parser.on_search = lambda search: searches.add_search(search, row_count)
        for batch in batched(number_rows(), _BATCH_ROWS):
            must_spool = spooled_batches or (
                not searches.is_empty and any(_lacks_query(outcome) for _, _, outcome in batch)
            )
            if not must_spool:
                yield from (row[1:] for row in batch)
                continue
            yield from (row[1:] for row in batch if isinstance(row[2], InvalidEventError))
            pickle.dump([row for row in batch if not isinstance(row[2], InvalidEventError)], spool)
            spooled_batches += 1
        parser.on_search = None
        spool.seek(0)
        for _ in range(spooled_batches):
            for row_index, location, outcome in pickle.load(spool):
                if _lacks_query(outcome):
                    outcome.query = searches.find_query(outcome, row_index)
                yield location, outcome

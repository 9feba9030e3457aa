"""Parsing of the `--concepts` file: a list or a table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from coclick.catalogue.concepts import Concept
from coclick.errors import CoclickError
from coclick.events import limits
from coclick.events.records import InvalidEventError
from coclick.formats.parsing import lists, values
from coclick.formats.readers.files import read_columns

MAX_CONCEPTS = 100_000
_TABLE_SUFFIXES = (".xlsx", ".parquet", ".json", ".jsonl", ".ndjson", ".gz")
_DELIMITED_SUFFIXES = (".csv", ".tsv")
_ID_COLUMNS = ("unique_id", "term_id", "id", "uri")
_HEADER_PATTERN = re.compile(
    r"\btag\b.*\b(synonyms|parent)\b|\b(synonyms|parent)\b.*\btag\b", re.IGNORECASE
)


def read_concepts(path: Path, encoding: str | None) -> list[Concept]:
    if _is_table(path, encoding):
        rows = list(islice(_parse_table(path, encoding), MAX_CONCEPTS + 1))
        parsed = _resolve_parent_ids(path, rows)
    else:
        parsed = _parse_list(path, encoding)
    if len(concepts := list(islice(parsed, MAX_CONCEPTS + 1))) > MAX_CONCEPTS:
        raise CoclickError(f"{path} has over {MAX_CONCEPTS:,} concepts: shorten it")
    return concepts


def _is_table(path: Path, encoding: str | None) -> bool:
    """Return whether `path` is a table. A single-column CSV without a header is a list."""
    if (suffix := path.suffix.lower()) in _TABLE_SUFFIXES:
        return True
    first_lines = [line.strip(' "').lower() for line in _read_lines(path, encoding)[:30]]
    if suffix in _DELIMITED_SUFFIXES and any(
        line == "tag" or re.search("[,;\t]", line) for line in first_lines
    ):
        return True
    return any(_HEADER_PATTERN.search(line) for line in first_lines)


def _read_lines(path: Path, encoding: str | None) -> list[str]:
    try:
        return path.read_text(encoding or "utf-8").removeprefix("\ufeff").splitlines()
    except UnicodeError:
        raise CoclickError(
            f"{path} is not {encoding or 'UTF-8'} text: give its --encoding"
        ) from None


@contextmanager
def _add_error_location(path: Path, location: str) -> Iterator[None]:
    """Re-raise `InvalidEventError` as a `CoclickError` that names `path` and `location`."""
    try:
        yield
    except InvalidEventError as error:
        raise CoclickError(f"{path}, {location}: {error.detail}") from None


def _parse_list(path: Path, encoding: str | None) -> Iterator[Concept]:
    """Parse one concept per line. `a|b` gives a the synonym b; `a > b` gives b the parent a."""
    for line_number, line in enumerate(_read_lines(path, encoding), 1):
        if "\0" in line or "\t" in line.strip():
            raise CoclickError(
                f"{path}, line {line_number}: write one concept to a line, as UTF-8, or give the"
                " table a header with the column tag"
            )
        parents: tuple[str, ...] = ()
        for level in line.split(" > "):
            with _add_error_location(path, f"line {line_number}"):
                names = [
                    values.parse_text("a concept", name.strip(), limits.MAX_TAG_CHARS)
                    for name in level.split("|")
                ]
            if names := list(filter(None, names)):
                yield Concept(names[0], tuple(names[1:]), parents)
                parents = (names[0],)


def _resolve_parent_ids(path: Path, rows: list[tuple[str, Concept]]) -> Iterator[Concept]:
    """Replace each parent that is the id of one of the `(id, concept)` rows with that row's tag."""
    tags_by_id = {concept_id: concept.tag for concept_id, concept in rows if concept_id}
    known = {concept.tag for _, concept in rows} | tags_by_id.keys()
    for _, concept in rows:
        # WordPress gives a top-level term the parent 0.
        parents = [parent for parent in concept.parents if parent != "0" or parent in known]
        unknown = [parent for parent in parents if parent.isdigit() and parent not in known]
        if unknown and tags_by_id and len(rows) <= MAX_CONCEPTS:
            raise CoclickError(f"{path}: no row has the id {unknown[0]}, which is a parent")
        yield concept._replace(parents=tuple(tags_by_id.get(parent, parent) for parent in parents))


def _parse_table(path: Path, encoding: str | None) -> Iterator[tuple[str, Concept]]:
    """Yield each row's id, which is empty without an id column, and its concept."""
    for location, row in read_columns(path, ["tag", "synonyms", "parent", *_ID_COLUMNS], encoding):
        if "tag" not in row:
            raise CoclickError(f"{path}, {location}: a table of concepts needs a column named tag")
        with _add_error_location(path, location):
            tag = values.parse_text("tag", row["tag"] or "", limits.MAX_TAG_CHARS).strip()
            synonyms = lists.parse_tags("synonyms", row.get("synonyms") or "")
            # Split only on "|", because a parent's name may contain a comma.
            parent = row.get("parent") or ""
            parents = lists.parse_tags(
                "parent", parent.split("|") if isinstance(parent, str) else parent
            )
        if tag:
            ids = lists.extract_names([row.get(column) for column in _ID_COLUMNS])
            yield next(iter(ids), ""), Concept(tag, synonyms, parents)
        elif synonyms or parents:
            raise CoclickError(f"{path}, {location}: the tag is empty")

"""Normalizations that depend on several rows, and so apply to files but not to topics."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain, islice
from urllib.parse import unquote

from msgspec.structs import asdict, replace

from coclick.events.records import Click, Verdict, Video
from coclick.formats.parsing import ids
from coclick.formats.parsing.fields import UPDATABLE_FIELDS
from coclick.formats.parsing.files import Outcomes
from coclick.formats.parsing.parser import Parser
from coclick.formats.readers.row_schema import normalize_column_name

_FLOAT, _NUMBER = re.compile(r"\d+\.0"), re.compile(r"\d+(\.0)?")


class IdNormalizer:
    """Normalizes video ids so that clicks match the catalogue. Exact matches are left unchanged.

    A data frame with a missing id writes the others as `101.0`, and a browser appends `#t=30`.
    But catalogue ids such as `1.0` and `1.1`, or `/talk#t=0` and `/talk#t=600`, are intentional.
    A URL may also differ from the catalogue's in its percent-encoding or a trailing slash.
    """

    def __init__(self) -> None:
        self._catalogue_ids: set[str] = set()
        self._has_catalogue = False
        # The catalogue's URLs by their decoded form.
        self._catalogue_urls: dict[str, str] = {}

    def strip_fragment(self, video: str) -> str:
        return self._find_catalogue_id(video) or ids.strip_fragment(video)

    def _find_catalogue_id(self, video: str) -> str | None:
        if video in self._catalogue_ids:
            return video
        url = _decode_url(video)
        return self._catalogue_urls.get(url) or self._catalogue_urls.get(_toggle_slash(url))

    def normalize_ids(self, outcomes: Outcomes) -> Outcomes:
        head = list(islice(outcomes, 100))
        video_ids = [outcome.video for _, outcome in head if type(outcome) is Video]
        are_floats = all(map(_FLOAT.fullmatch, video_ids))
        self._has_catalogue |= bool(video_ids)
        for location, outcome in chain(head, outcomes):
            if type(outcome) is Video and ids.is_url(outcome.video):
                self._catalogue_ids.add(outcome.video)
                self._catalogue_urls.setdefault(_decode_url(outcome.video), outcome.video)
            if isinstance(outcome, Click | Video | Verdict) and _needs_normalization(
                video := outcome.video
            ):
                if type(outcome) is Video and not are_floats:
                    self._catalogue_ids.add(video)
                outcome = replace(outcome, video=self._normalize_id(video))
            if (
                self._catalogue_urls
                and isinstance(outcome, Click | Verdict)
                and outcome.video not in self._catalogue_ids
                and (catalogue_id := self._find_catalogue_id(outcome.video))
            ):
                outcome = replace(outcome, video=catalogue_id)
            if type(outcome) is Click and ".0" in (outcome.user[-2:], outcome.session[-2:]):
                # `forget` receives the visitor id in the site's original form.
                outcome = replace(
                    outcome,
                    user=_strip_float_suffix(outcome.user),
                    session=_strip_float_suffix(outcome.session),
                )
            yield location, outcome

    def _normalize_id(self, video: str) -> str:
        if video not in self._catalogue_ids and _NUMBER.fullmatch(video):
            # Japanese and Chinese keyboards produce full-width digits.
            return unicodedata.normalize("NFKC", video).removesuffix(".0")
        return self.strip_fragment(video) if self._has_catalogue else video


def _decode_url(url: str) -> str:
    return unicodedata.normalize("NFC", unquote(url, errors="surrogateescape"))


def _toggle_slash(url: str) -> str:
    """Add a trailing slash to the path of `url`, or remove the one that it has."""
    path = re.split("[?#]", url, maxsplit=1)[0]
    return (path[:-1] if path.endswith("/") else f"{path}/") + url[len(path) :]


def _strip_float_suffix(visitor: str) -> str:
    return visitor[:-2] if _FLOAT.fullmatch(visitor) else visitor


def _needs_normalization(video: str) -> bool:
    return video[-2:] == ".0" or "#" in video or (not video.isascii() and video.isdecimal())


def has_one_row_per_tag(parser: Parser) -> bool:
    """Return True if the catalogue's tags are mapped to a column with a singular name."""
    column = normalize_column_name(parser.field_map.paths.get("tags", ""))
    return parser.kind == "videos" and column in ("tag", "tagname")


def merge_tag_rows(outcomes: Outcomes) -> Outcomes:
    """Merge rows that each hold one tag into one record per video."""
    rows: dict[str, tuple[str, Video, dict[str, None]]] = {}
    for location, outcome in outcomes:
        if isinstance(outcome, Video) and len(outcome.tags) <= 1 and not outcome.deleted:
            tags = rows[outcome.video][2] if outcome.video in rows else {}
            tags.update(dict.fromkeys(outcome.tags))
            rows[outcome.video] = location, outcome, tags
        else:
            if isinstance(outcome, Video):
                rows.pop(outcome.video, None)
            yield location, outcome
    # Parse again, because the merged tags may exceed a limit.
    parser = Parser("videos")
    has_tags = any(tags for _, _, tags in rows.values())
    for location, video, tags in rows.values():
        unchanged = list(_find_omitted_fields(video)) if has_tags else ["tags"]
        row = asdict(video) | {"tags": list(tags) or None, "unchanged": unchanged}
        yield location, parser.parse(row)[0]


def _find_omitted_fields(video: Video) -> Iterator[str]:
    """Yield the fields to mark unchanged, so that a tags-only file does not clear the others."""
    defaults = Video(video.video)
    for name in () if video.title else UPDATABLE_FIELDS:
        if name != "tags" and getattr(video, name) == getattr(defaults, name):
            yield name

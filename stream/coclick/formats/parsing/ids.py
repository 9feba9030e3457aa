"""Normalization of video ids, so that clicks match catalogue entries."""

import re
from functools import lru_cache

from coclick.events import limits
from coclick.events.records import InvalidEventError, Reason
from coclick.formats.parsing import placeholders, values

# Google Analytics omits the scheme.
_URL = re.compile(r"(?i)https?://|/|www\.|[a-z0-9.-]+\.[a-z]{2,}/")
_TRACKING_PARAMETER = re.compile(
    r"(?i)(?:amp;)?(?:(?:utm|mtm|pk|hsa)_\w+|\w{1,4}clid|[gw]braid|gad_\w+|srsltid|_ga|_gl|mc_[ce]id"
    r"|_hs\w+|mkt_tok|igshid|si)(?:=|$)"
)
# A fragment that is a single-page app's route, or selects one of several videos on a page.
_VIDEO_FRAGMENT = re.compile(r"(?i)[/!]|^\d+$|(?:^|&)(?:v|vid|id|video\w*|clip)[-=_\d]")
# How a spreadsheet saves a number of more than 11 digits.
_SCIENTIFIC_NOTATION = re.compile(r"\d(?:[.,]\d{1,14})?E\+\d\d")


def parse_video_id(field: str, value: object) -> str:
    return normalize_video_id(values.parse_text(field, value, limits.MAX_ID_CHARS))


def normalize_video_id(video: str) -> str:
    """Remove a URL's tracking parameters. Raise `InvalidEventError` if a spreadsheet corrupted it.

    >>> normalize_video_id("/watch?v=7&utm_source=mail#t=30")
    '/watch?v=7#t=30'
    """
    return _normalize_cached(video) if "?" in video or "#" in video or "+" in video else video


@lru_cache(2**14)
def _normalize_cached(video: str) -> str:
    if video in placeholders.SPREADSHEET_ERRORS or _SCIENTIFIC_NOTATION.fullmatch(video):
        detail = f"video is {video}, an id corrupted by a spreadsheet: import that column as text"
        raise InvalidEventError(Reason.BAD_VALUE, detail)
    url, hash_sign, fragment = video.partition("#")
    page, _, query = url.partition("?")
    filtered_query = "&".join(
        parameter for parameter in query.split("&") if not _TRACKING_PARAMETER.match(parameter)
    )
    if filtered_query == query or not _URL.match(video):
        return video
    return f"{page}{'?' * bool(filtered_query)}{filtered_query}{hash_sign}{fragment}"


def is_url(video: str) -> bool:
    return "/" in video and bool(_URL.match(video))


def strip_fragment(video: str) -> str:
    """Remove a URL fragment that does not identify a video.

    Use it only for clicks: in a catalogue, any fragment may distinguish two videos.
    """
    url, _, fragment = video.partition("#")
    is_page_anchor = _URL.match(video) and not _VIDEO_FRAGMENT.search(fragment)
    return url if is_page_anchor else video

"""Split titles into segments and tokens, and list the phrases that could be tags."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex

from coclick.arrays.types import Array
from coclick.events.text import UNSPACED_SCRIPTS

_MAX_TITLE_CHARS, _MAX_PHRASE_CHARS = 200, 60
# In half words. A whole segment may be longer than a part of one.
_MAX_PART_WIDTH, _MAX_SEGMENT_WIDTH = 8, 16

_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]"
# Japanese words mostly end where the script changes. A long run of Han is Chinese or a compound,
# so each of its characters is a token.
_TOKEN = regex.compile(
    rf"(?P<character>(?=\p{{Han}}{{5}})\p{{Han}}|(?<=\p{{Han}})\G\p{{Han}})"
    rf"|(?P<unspaced>\p{{Han}}+|[\p{{Hiragana}}][\p{{Hiragana}}ー]*|[\p{{Katakana}}ー]+|[{UNSPACED_SCRIPTS}]+)"
    rf"|{_LETTER}+(?:(?:['’.&-]|(?<=\d)[/:,](?=\d)){_LETTER}+)*(?:[+#]+(?!{_LETTER}))?",
    flags=regex.VERSION1,
)
# Anything else between two tokens ends a segment.
_JOINING_GAP = regex.compile(r"[\s_]*|\s*[&・·]\s*|['’.]\s")
_OPENING = regex.compile(r"[\p{Ps}\p{Pi}\"]")


class Tokens(NamedTuple):
    """One item per token of several texts."""

    texts: Array
    words: list[str]
    # The text between the previous token and this one, and between this one and the next.
    gaps_before: list[str]
    gaps_after: list[str]
    # Segments are numbered across the texts.
    segments: Array
    is_unspaced: Array
    # Whether its segment opens with a bracket or a quotation mark.
    is_enclosed: Array


class Phrases(NamedTuple):
    """One item per phrase, sorted by text: its first and last token, and its spelling."""

    tokens: Tokens
    first: Array
    last: Array
    spellings: list[str]


def find_phrases(texts: Sequence[str]) -> Phrases:
    """Return each segment of `texts`, and each run of up to four words within one.

    >>> find_phrases(["Halo 4 | Review"]).spellings
    ['Halo', 'Halo 4', '4', 'Review']
    >>> find_phrases(["【原神】新しいキャラ"]).spellings
    ['原神', '新', '新しい', '新しいキャラ', 'しい', 'しいキャラ', 'キャラ']
    """
    words, before, after, spellings = list[str](), list[str](), list[str](), list[str]()
    rows, spans, token_counts = list[tuple[int, bool, bool]](), list[tuple[int, int]](), []
    segment = -1
    for text in texts:
        text = unicodedata.normalize("NFKC", text[:_MAX_TITLE_CHARS])
        matches = list(_TOKEN.finditer(text))
        starts, ends = [match.start() for match in matches], [match.end() for match in matches]
        gaps = [
            text[end:start] for end, start in zip([0, *ends], [*starts, len(text)], strict=True)
        ]
        opens = [index == 0 or not _JOINING_GAP.fullmatch(gap) for index, gap in enumerate(gaps)]
        opens[-1], is_enclosed = True, False
        for index, match in enumerate(matches):
            if opens[index]:
                segment, is_enclosed = segment + 1, bool(_OPENING.search(gaps[index]))
            rows.append((segment, match.lastgroup is not None, is_enclosed))
            width = 0
            for last in range(index, len(matches)):
                width += 1 if matches[last].lastgroup == "character" else 2
                is_segment = opens[index] and opens[last + 1]
                is_short = ends[last] - starts[index] <= _MAX_PHRASE_CHARS
                if is_short and width <= (_MAX_SEGMENT_WIDTH if is_segment else _MAX_PART_WIDTH):
                    spans.append((len(words) + index, len(words) + last))
                    spellings.append(text[starts[index] : ends[last]])
                if opens[last + 1] or (width >= _MAX_PART_WIDTH and not opens[index]):
                    break
        words += (match[0] for match in matches)
        before += gaps[:-1]
        after += gaps[1:]
        token_counts.append(len(matches))
    segments, is_unspaced, enclosed = np.array(rows, np.int64).reshape(-1, 3).T
    text_indices = np.repeat(np.arange(len(texts)), token_counts)
    tokens = Tokens(text_indices, words, before, after, segments, is_unspaced > 0, enclosed > 0)
    first, last_tokens = np.array(spans, np.int64).reshape(-1, 2).T
    return Phrases(tokens, first, last_tokens, spellings)

"""Reduces a transcript to its most frequent words, which are all that the methods use."""

import html
import re
from collections import Counter

import regex

# An hour of speech has about 1,500 distinct words; the 100 most frequent are uninformative.
_MAX_WORDS, _MAX_CHARS = 400, 6000
# SRT and WebVTT syntax: cue numbers and timestamps, the file header, and markup such as <c.yellow>.
_SUBTITLE_SYNTAX = re.compile(
    r"(?m)^(?:\d+\r?\n)?[\d:.,]+ +-->.*$|\AWEBVTT.*(?:\n\w+:.*)*|<[^<>\n]{0,80}>"
    # WebVTT blocks other than cues, and sound descriptions such as [Music].
    r"|(?:(?<=\n\n)|(?<=\n\r\n))(?:STYLE|REGION|NOTE)\b.*(?:\n[^\r\n].*)*|\[[^][\n]{1,30}\]"
)
# The length limit splits the long runs of scripts that are written without spaces.
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}'’]{1,24}[+#]{0,2}")


def extract_keywords(transcript: str) -> str:
    """Return the distinct words by descending frequency, or all words in order if they fit.

    >>> extract_keywords("1\\n00:00:01,000 --> 00:00:04,000\\nFeed the <i>starter</i> daily.")
    'Feed the starter daily'
    >>> extract_keywords("Knead the dough. The dough rests. " * 500)
    'the dough knead rests'
    """
    words = _WORD.findall(html.unescape(_SUBTITLE_SYNTAX.sub(" ", transcript)))
    if len(words) > _MAX_WORDS or sum(map(len, words)) + len(words) > _MAX_CHARS:
        counts = Counter(word.lower() for word in words)
        words = [word for word, _ in counts.most_common(_MAX_WORDS)]
    return " ".join(words)[:_MAX_CHARS].strip()

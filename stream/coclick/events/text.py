"""Text analysis: normalization, tokenization, stop words and stemming."""

import unicodedata
from functools import lru_cache
from itertools import pairwise

import regex
import Stemmer
import stop_words
from xxhash import xxh32_intdigest

from coclick.errors import CoclickError

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_SPACED_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]"
# A trailing + or # belongs to the word, so that C, C++ and C# differ.
_WORD = regex.compile(
    rf"([{UNSPACED_SCRIPTS}]+)|({_SPACED_LETTER}+(?:[+#]+(?![\p{{L}}+#]))?)", flags=regex.VERSION1
)
_LATIN_ACCENT = regex.compile(r"(?<=\p{Latin})\p{Mn}+")
_POSSESSIVE = regex.compile(r"(?<=\p{L})'s\b")
_INVISIBLE = regex.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
# Maps curly quotes (from phones and word processors) to ASCII, and control characters to spaces.
_CHARACTER_MAP = str.maketrans("‘’“”", "''\"\"") | dict.fromkeys(
    [*range(32), *range(127, 160)], " "
)

# The English list of `stop_words` would drop content words such as "computer", "fire" and "novel".
_ENGLISH_STOP_WORDS = """
    a about after all also an and any are as at be because been before being between both but by
    can could did do does during each for from had has have he her here hers him his how i if in
    into is it its just me more most my no nor not of on only or other our over she should so some
    such than that the their them then there these they this those through to too until very was
    we were what when where which while who whom why will with would you your
"""


def normalize_text(text: str) -> str:
    """Apply NFKC and case folding, drop invisible characters and collapse whitespace.

    >>> normalize_text("  ＨＡＬＯ  4 Straße ")
    'halo 4 strasse'
    """
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold()
        return " ".join(unicodedata.normalize("NFKC", text).translate(_CHARACTER_MAP).split())
    return " ".join(text.lower().split())


def strip_accents(text: str) -> str:
    """Normalize `text` and remove the combining marks of Latin letters."""
    if (text := normalize_text(text)).isascii():
        return text
    return unicodedata.normalize("NFC", _LATIN_ACCENT.sub("", unicodedata.normalize("NFD", text)))


def split_words(text: str) -> list[str]:
    """Split into words without case or Latin accents; unspaced scripts into 1- and 2-grams.

    >>> split_words("Málaga's C++ 東京")
    ['malaga', 'c++', '東', '東京', '京']
    """
    text, words = strip_accents(text), []
    if text.isascii() and text.replace(" ", "").isalnum():
        return text.split()
    for unspaced, word in _WORD.findall(_POSSESSIVE.sub("", text)):
        if word:
            words.append(word)
        else:
            words.append(unspaced[0])
            for first, second in pairwise(unspaced):
                words += (first + second, second)
    return words


def strip_separators(text: str) -> str:
    """Normalize and remove spaces and punctuation: "battle field 3" becomes "battlefield3"."""
    return "".join(unspaced or word for unspaced, word in _WORD.findall(normalize_text(text)))


def has_words(text: str) -> bool:
    return text[:1].isalnum() or bool(_WORD.search(text))


def hash_word(word: str) -> int:
    return xxh32_intdigest(word.encode())


class Analyzer:
    """Tokenizes and stems text in one language. Not thread-safe."""

    def __init__(self, language: str = "english") -> None:
        languages = {*Stemmer.algorithms(), *stop_words.AVAILABLE_LANGUAGES, "none"}
        if language not in languages:
            raise CoclickError(f"unknown language {language!r}: use {', '.join(sorted(languages))}")
        self.language, stop_word_text = language, ""
        if language == "english":
            stop_word_text = _ENGLISH_STOP_WORDS
        elif language in stop_words.AVAILABLE_LANGUAGES:
            stop_word_text = " ".join(stop_words.get_stop_words(language))
        # Not `split_words`, which would make each character of a Japanese stop word a stop word.
        self._stop_words = frozenset(strip_accents(stop_word_text).split())
        stem = Stemmer.Stemmer(language, 0).stemWord if language in Stemmer.algorithms() else str
        self._hash_stem = lru_cache(2**18)(lambda word: hash_word(stem(word)))

    def tokenize(self, text: str) -> list[str]:
        """Return the words without stop words, unless all are stop words, as in "It"."""
        words = split_words(text) if text else []
        return [word for word in words if word not in self._stop_words] or words

    def is_stop_word(self, word: str) -> bool:
        return word.lower() in self._stop_words

    def stems(self, text: str) -> list[int]:
        """Return the 32-bit hash of each token's stem."""
        return list(map(self._hash_stem, self.tokenize(text))) if text else []

"""Accent and punctuation folding for title and tag search."""

import unicodedata

import regex

from coclick.events.text import normalize_text, split_words

# Limited to these scripts: in others, a combining mark is often a vowel or changes the letter.
_ACCENT = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Hebrew}\p{Arabic}е])\p{Mn}+")
# Letters that have no Unicode decomposition into a base letter and an accent.
_LETTER_FOLDING = str.maketrans("øłđðħŧıəŋʼʻ", "olddhtien''") | str.maketrans(
    {"æ": "ae", "œ": "oe", "þ": "th"}
)
_INTRA_WORD_PUNCTUATION = regex.compile(r"(?<=\w)['.·‐-](?=\w)")


def get_search_forms(text: str) -> list[str]:
    """Return `text` without accents, split at punctuation and, if different, joined across it.

    >>> get_search_forms("Højlund in São Paulo")
    ['hojlund in sao paulo']
    >>> get_search_forms("Ocean's Spider-Man")
    ['ocean spider man', 'oceans spiderman']
    """
    if not (folded := normalize_text(text)).isascii():
        folded = _ACCENT.sub("", unicodedata.normalize("NFD", folded)).translate(_LETTER_FOLDING)
    forms = dict.fromkeys([folded, _INTRA_WORD_PUNCTUATION.sub("", folded)])
    return [words for form in forms if (words := " ".join(split_words(form)))]

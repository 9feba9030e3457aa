"""Find the tags that only reorder or concatenate other tags of the same list."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from coclick.events.text import Analyzer

_MAX_FRAGMENT_USAGE = 2


class Suggested(NamedTuple):
    name: str
    # The number of channels that use it. Infinite for a concept.
    usage: float


def find_redundant_tags(
    analyzer: Analyzer, fixed: Iterable[Suggested], added: Mapping[int, Suggested]
) -> set[int]:
    """Return the keys of `added`, which is best first, that the list does not need.

    A concatenation stays if more channels use it than one of its parts, which is then a fragment.

    >>> usages = {"fike babydoll": 1, "fike": 9, "babydoll": 3, "babydoll fike": 1}
    >>> usages |= {"star wars": 80, "star": 90, "wars": 2}
    >>> added = dict(enumerate(map(Suggested, usages, usages.values())))
    >>> redundant = find_redundant_tags(Analyzer(), [], added)
    >>> [tag.name for key, tag in added.items() if key not in redundant]
    ['fike', 'babydoll', 'star wars', 'star']
    """
    redundant, fragments = set[int](), set[int]()
    # Each distinct set of words, with the usage and the key of the tag that represents it.
    listed: dict[frozenset[str], tuple[float, int | None]] = {
        _split_words(analyzer, tag.name): (tag.usage, None) for tag in fixed
    }
    for key, tag in sorted(added.items(), key=lambda item: -item[1].usage):
        words = _split_words(analyzer, tag.name)
        if words not in listed:
            listed[words] = tag.usage, key
        elif words and tag.usage != math.inf:
            redundant.add(key)
    for words in sorted(listed, key=len, reverse=True):
        usage, whole_key = listed[words]
        if whole_key is None or len(words) < 2 or usage == math.inf:
            continue
        parts = {
            part: item for part, item in listed.items() if part < words and item[1] not in redundant
        }
        if frozenset().union(*parts) == words:
            if rarer_parts := [key for part_usage, key in parts.values() if part_usage < usage]:
                fragments.update(key for key in rarer_parts if key is not None)
            else:
                redundant.add(whole_key)
    # A rare word inside a better tag is a fragment too, as a first name is of a full name.
    better = list[frozenset[str]]()
    for key, tag in added.items():
        words = _split_words(analyzer, tag.name)
        is_rare_word = tag.usage <= _MAX_FRAGMENT_USAGE and len(words) == 1
        if is_rare_word and any(words < other for other in better):
            fragments.add(key)
        elif key not in redundant:
            better.append(words)
    return redundant | fragments


@lru_cache(2**16)
def _split_words(analyzer: Analyzer, name: str) -> frozenset[str]:
    """Omit the character pairs of unspaced scripts, since a concatenation has one more."""
    words = analyzer.tokenize(name)
    is_pair = (
        0 < index < len(words) - 1
        and word == words[index - 1] + words[index + 1]
        and len(word) == 2
        for index, word in enumerate(words)
    )
    return frozenset(word for word, skip in zip(words, is_pair, strict=True) if not skip)

"""Tag identity: which spellings name the same tag, and the keys that represent a tag.

There are three levels:

- The *normalized spelling* ignores case, Unicode form and repeated whitespace. It does not depend
  on the configuration, so it identifies a tag in stored verdicts, which stay valid when the
  language, the aliases or the concepts change.
- The *spelling hash* is as independent, and also ignores what a CMS changes when it stores a tag
  as a slug. It identifies a tag in write-back detection.
- The *canonical name* also folds punctuation and plural endings, and resolves aliases. It defines
  the tags of a `Vocabulary`, and its hash identifies a tag in a model.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from itertools import chain

import regex

from coclick.events.identity import hash_video_id
from coclick.events.text import normalize_text, strip_accents, strip_separators

# Folding preserves the # of C#, the dot of .NET, and a separator between digits, as in 9/11.
_DIGIT_SEPARATOR = regex.compile(r"(?<=\d)[\p{P}\s]+(?=\d)")
_SEPARATOR = regex.compile(r"(?<=\w)(#+)(?!\w)|^(\.)(?=\w)|[\p{P}\s]")
_LAST_WORD = regex.compile(r"(?<![\p{L}\d'])\p{L}{4,}(?=[\p{P}\s]*$)")
_CONJUNCTION = re.compile(r"(?<=[ _-])and(?=[ _-])")

# Words whose meaning changes without the final s.
_NOT_PLURALS = frozenset(
    """
    aids arms blues cannes chaos customs darts glasses goods https kudos lens mars means news
    series species texas thomas windows woods
    """.split()  # noqa: SIM905
)
# The first match applies. An approximate singular is enough, since every spelling is folded.
_ENGLISH_ENDINGS = [
    (re.compile(ending), singular)
    for ending, singular in (
        (r"(ss|us|is)$", r"\1"),
        (
            r"(mov|zomb|cook|self|smooth|brown|hipp|ind|rook|calor|newb|food|gen|goal|vegg|hood"
            r"|prair|budg|auss|^[dlpt])ies$",
            r"\1ie",
        ),
        (r"ies$", "y"),
        (r"(cache|niche|headache|avalanche|mustache|porsche|^axe)s$", r"\1"),
        (r"(ss|x|ch|sh|zz|hero|[mt]ato|volcano|tornado|(?:vir|^b|camp|bon|circ)us)es$", r"\1"),
        (r"s$", ""),
    )
]
_S_PLURAL_LANGUAGES = ("catalan", "french", "portuguese", "spanish")


def normalize_spelling(spelling: str) -> str:
    return normalize_text(spelling)


@lru_cache(2**16)
def hash_spelling(spelling: str) -> int:
    """Return a key that ignores case, Latin accents, separators, "and" and an English plural.

    >>> spellings = "Pokémon & Let's Plays", "pokemon-lets-plays", "POKEMON_AND_LET_S_PLAY"
    >>> len(set(map(hash_spelling, spellings)))
    1
    """
    name = normalize_spelling(spelling)
    joined = strip_separators(_CONJUNCTION.sub("", strip_accents(name)))
    return hash_video_id(fold_spelling(joined, "english") if joined else name)


def hash_format2_spelling(spelling: str) -> int:
    """Return the spelling hash of formats 1 and 2, which folded nothing."""
    return hash_video_id(normalize_spelling(spelling))


def map_format2_hashes(spellings: Iterable[str]) -> dict[int, int]:
    """Map the format 2 hashes of `spellings`, and of the phrases that they slug, to the current.

    A hash cannot be converted without its spelling, and the tags topic keeps the old ones.
    """
    return dict(chain.from_iterable(map(_list_format2_hashes, spellings)))


@lru_cache(2**16)
def _list_format2_hashes(spelling: str) -> list[tuple[int, int]]:
    current = hash_spelling(spelling)
    variants = {spelling, spelling.replace("-", " ").replace("_", " ")}
    return [(old, current) for old in map(hash_format2_spelling, variants) if old != current]


class TagResolver:
    """Maps spellings to canonical names.

    >>> resolver = TagResolver("english", ["Alien", "Aliens"], {"SF": "Sci-Fi"})
    >>> [resolver.canonicalize(spelling) for spelling in ("Movies", "sf", "Aliens")]
    ['movie', 'scifi', 'aliens']
    """

    def __init__(
        self, language: str, concept_tags: Iterable[str], aliases: Mapping[str, str]
    ) -> None:
        self._language = language
        folded = {
            name: fold_spelling(name, language) for name in map(normalize_spelling, concept_tags)
        }
        variant_counts = Counter(folded.values())
        # Variants that are listed as different concepts, such as Alien and Aliens, are not folded.
        self._distinct_variants = {name for name in folded if variant_counts[folded[name]] > 1}
        self._aliases = {self._fold(alias): self._fold(tag) for alias, tag in aliases.items()}

    def __getstate__(self) -> object:
        # An `lru_cache` of a bound method cannot be pickled.
        return {name: value for name, value in vars(self).items() if name != "canonicalize"}

    @cached_property
    def canonicalize(self) -> Callable[[str], str]:
        """The memoized function from a spelling to its canonical name."""
        return lru_cache(2**16)(self._resolve)

    def compute_key(self, spelling: str) -> int:
        """Return the stored key of the canonical name."""
        return hash_video_id(self.canonicalize(spelling))

    def is_alias(self, spelling: str) -> bool:
        return self._fold(spelling) != self.canonicalize(spelling)

    def _fold(self, spelling: str) -> str:
        name = normalize_spelling(spelling)
        return name if name in self._distinct_variants else fold_spelling(name, self._language)

    def _resolve(self, spelling: str) -> str:
        name, visited = self._fold(spelling), set()
        # Aliases may form a cycle.
        while name in self._aliases and name not in visited:
            visited.add(name)
            name = self._aliases[name]
        return name


def fold_spelling(name: str, language: str) -> str:
    """Remove punctuation, spaces and the last word's plural ending from a normalized spelling.

    >>> names = "sci-fi movies", "sci fi movie", "#scifi_movies"
    >>> {fold_spelling(name, "english") for name in names}
    {'scifimovie'}
    >>> names = "c", "c++", "c#", "new", "news", "9/11", "911", "?!"
    >>> [fold_spelling(name, "english") for name in names]
    ['c', 'c++', 'c#', 'new', 'news', '9.11', '911', '?!']
    """
    singular = _LAST_WORD.sub(lambda word: _singularize(word[0], language), name)
    parts = (_SEPARATOR.sub(r"\1\2", part) for part in _DIGIT_SEPARATOR.split(singular))
    return ".".join(parts) or name


def _singularize(word: str, language: str) -> str:
    if language in _S_PLURAL_LANGUAGES:
        return word.removesuffix("s")
    if language == "english" and word.endswith("s") and word not in _NOT_PLURALS:
        for ending, singular in _ENGLISH_ENDINGS:
            if ending.search(word):
                return ending.sub(singular, word)
    return word

"""Output rows for the vocabulary, which an editor can prune and pass to `--concepts`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from coclick.catalogue.concepts import Concept
from coclick.evaluation.reliability import compute_r_precision
from coclick.tagging.proposals import propose_tags
from coclick.tagging.tagger import Tagger


class VocabularyRow(Struct):
    # `--concepts` reads these three columns. Multiple values are separated by |.
    tag: str
    synonyms: str
    parent: str
    # "catalogue", "concepts" or "queries".
    source: str
    videos: int
    variants: str = ""
    reliability: float | None = None


def iter_vocabulary_rows(tagger: Tagger, concepts: Sequence[Concept]) -> Iterator[VocabularyRow]:
    """Yield catalogue and concept tags by descending video count, then proposals from queries."""
    vocabulary, reliability = tagger.catalogue.vocabulary, compute_r_precision(tagger)
    parents = defaultdict[int, dict[str, None]](dict)
    for concept in concepts:
        parents[vocabulary.add(concept.tag)] |= dict.fromkeys(concept.parents)
    counts = vocabulary.video_counts[: len(vocabulary)].tolist()
    tags = np.union1d(np.flatnonzero(counts), vocabulary.concepts).tolist()
    for tag in sorted(tags, key=lambda tag: (-counts[tag], vocabulary.get_display_spelling(tag))):
        spelling = vocabulary.get_display_spelling(tag)
        yield VocabularyRow(
            spelling,
            _join_names(vocabulary.synonyms.get(tag, ())),
            "|".join(parents[tag]),
            "catalogue" if counts[tag] else "concepts",
            counts[tag],
            _join_names(
                [variant for variant in vocabulary.get_spellings(tag) if variant != spelling]
            ),
            reliability.get(tag),
        )
    for proposal in propose_tags(tagger):
        yield VocabularyRow(proposal.query, "", "", "queries", proposal.videos)


def _join_names(names: Sequence[str]) -> str:
    """Join with |. A single name that contains , or ; gets a trailing |, so it is not split."""
    joined = "|".join(names)
    return joined + "|" if len(names) == 1 and set(joined) & set(",;") else joined

"""Per-tag agreement between the catalogue and the query-matching methods (Tsikrika et al. 2009)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from coclick.arrays import sparse
from coclick.arrays.sparse import Matrix
from coclick.catalogue.videos import Catalogue
from coclick.signals.bag_of_words import build_tag_matrix
from coclick.signals.query_match import QUERY_METHODS, QueryMatchSignal
from coclick.similarity.queries import PublicQuery, read_public_queries
from coclick.tagging.tagger import TAGGING_BATCH_SIZE, Tagger

# As in the paper, a method is evaluated on a tag only if it assigns it to this number of videos.
MIN_MATCHED_VIDEOS = 10
_SAMPLE_SIZE = 20_000


class Agreement(Struct):
    # The number of tagged videos that a method assigns the tag to, and the fraction that have it.
    videos: int
    share: float


class TagAgreement(Struct):
    tag: str
    # The number of videos that have the tag.
    videos: int
    methods: dict[str, Agreement]


def compute_tag_agreements(tagger: Tagger) -> list[TagAgreement]:
    """Return agreements, most frequent tag first. The methods read no tags, so none are masked."""
    catalogue, vocabulary = tagger.catalogue, tagger.catalogue.vocabulary
    sample = catalogue.sample_slots(_SAMPLE_SIZE, trainable_only=True)
    if not any(read_public_queries(tagger.inputs.graph, catalogue.keys[sample], limit=1)):
        return []
    tags_by_stem = defaultdict(list)
    for tag in range(len(vocabulary)):
        for stem in vocabulary.stems[tag]:
            tags_by_stem[stem].append(tag)
    match_counts, hit_counts = np.zeros((2, len(vocabulary), len(QUERY_METHODS)), int)
    for slots in np.array_split(sample, len(sample) // TAGGING_BATCH_SIZE + 1):
        signal = QueryMatchSignal(tagger.build_batch(slots))
        stem_matches = _find_stem_matches(catalogue, signal.batch.queries, tags_by_stem)
        pairs = stem_matches + signal.click_graph_scores
        is_listed = sparse.gather_values(catalogue.build_tag_matrix(slots), pairs) > 0
        scores = signal.compute_method_scores(pairs)
        is_matched = np.column_stack([scores[method] > 0 for method in QUERY_METHODS])
        np.add.at(match_counts, pairs.indices, is_matched)
        np.add.at(hit_counts, pairs.indices[is_listed], is_matched[is_listed])
    video_counts = vocabulary.video_counts[: len(vocabulary)]
    is_evaluated = (match_counts.max(axis=1) >= MIN_MATCHED_VIDEOS) & (video_counts > 0)
    agreements = []
    for tag in np.flatnonzero(is_evaluated).tolist():
        counts = zip(
            QUERY_METHODS, match_counts[tag].tolist(), hit_counts[tag].tolist(), strict=True
        )
        methods = {
            method: Agreement(match_count, hit_count / match_count)
            for method, match_count, hit_count in counts
            if match_count >= MIN_MATCHED_VIDEOS
        }
        spelling = vocabulary.get_display_spelling(tag)
        agreements.append(TagAgreement(spelling, int(video_counts[tag]), methods))
    return sorted(agreements, key=lambda agreement: (-agreement.videos, agreement.tag))


def _find_stem_matches(
    catalogue: Catalogue,
    queries_by_video: Sequence[Sequence[PublicQuery]],
    tags_by_stem: Mapping[int, list[int]],
) -> Matrix:
    """Return videos × tags: 1 where the tag shares a stem with one of the video's queries."""
    rows = []
    for queries in queries_by_video:
        stems = {stem for query in queries for stem in catalogue.analyzer.stems(query.text)}
        rows.append({tag: 1.0 for stem in stems for tag in tags_by_stem.get(stem, ())})
    return build_tag_matrix(rows, len(catalogue.vocabulary))

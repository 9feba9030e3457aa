"""Select the tags to publish from a video's scores.

`SelectionOptions` owns the `--min-score` and `--top` rule. Tagging, review and evaluation use it.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.ragged import compute_group_ranks, offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Keys, Slots
from coclick.catalogue.videos import Catalogue
from coclick.events.records import Tag
from coclick.tagging.methods import METHODS
from coclick.tagging.new_tags import NewTag, build_score_matrix
from coclick.tagging.redundancy import Suggested, find_redundant_tags

# The defaults of `min_score`: for the blend's confidence, and for a share of the neighbours' votes.
BLEND_THRESHOLD, _VOTE_THRESHOLD = 0.7, 0.2
# A redundant tag is true, but adds little. Its score is multiplied by this.
_REDUNDANCY_FACTOR = 0.5


def round_scores(scores: Array) -> Array:
    """Return `scores` as they are published and thresholded: at most 1, with four decimals."""
    return np.asarray(np.minimum(scores.astype(float), 1).round(4))


@dataclass(frozen=True, kw_only=True)
class SelectionOptions:
    method: str = "blend"
    # The maximum number of tags added to a video.
    top: int = 20
    # If None, the method's default.
    min_score: float | None = None
    only_concepts: bool = False
    new_tags: bool = True

    @property
    def threshold(self) -> float:
        if self.min_score is not None:
            return self.min_score
        return BLEND_THRESHOLD if METHODS[self.method].uses_blend else _VOTE_THRESHOLD

    def select_pairs(self, videos: Array, scores: Array) -> Array:
        """Return a mask of each video's first `top` pairs whose score meets the threshold.

        Each array has one item per (video, tag) pair, sorted by `videos` and then best first.

        >>> videos, scores = np.array([0, 0, 1, 2]), np.array([0.9, 0.8, 0.5, 0.7])
        >>> SelectionOptions(top=1).select_pairs(videos, scores).tolist()
        [True, False, False, True]
        """
        mask = scores >= self.threshold
        mask[mask] = compute_group_ranks(videos[mask]) < self.top
        return mask


class Scores(NamedTuple):
    """Videos × tags, and for each entry whether it is a calibrated probability."""

    values: Matrix
    calibrated: Array

    def merge_new_tags(self, new_tags: Sequence[NewTag], tags: Sequence[int]) -> Scores:
        """Include `new_tags`, whose ids are `tags`. A pair in both gets the higher score."""
        if not new_tags:
            return self
        added = build_score_matrix(new_tags, tags, self.values)
        is_absent = sparse.gather_values(sparse.with_values(self.values, 1.0), added) == 0
        pairs = sparse.concatenate_row_entries(self.values, sparse.filter_entries(added, is_absent))
        pairs = sparse.build_matrix(pairs.indptr, pairs.indices, pairs.data, added.shape[1])
        new_scores = sparse.gather_values(added, pairs)
        calibrated = (
            sparse.gather_values(sparse.with_values(self.values, self.calibrated), pairs) > 0
        )
        values = sparse.with_values(pairs, np.maximum(pairs.data, new_scores))
        return Scores(values, calibrated | (new_scores >= pairs.data) & (new_scores > 0))


class Selection(NamedTuple):
    # The given, accepted and selected tags, best first.
    tags: list[Tag]
    # The scores of the best unselected tags, by spelling.
    runners_up: dict[str, float]
    # Whether the blocklist excluded a tag.
    withheld: bool
    # The ids of the tags whose scores were lowered, since they repeat the words of listed tags.
    redundant: set[int]


class _Score(NamedTuple):
    value: float
    calibrated: bool

    def to_tag(self, spelling: str, given: bool) -> Tag:
        return Tag(spelling, self.value, self.value if self.calibrated else None, given)


def compute_addable_mask(
    catalogue: Catalogue, slots: Slots, pairs: Matrix, options: SelectionOptions
) -> Array:
    """Return which entries of `pairs`, videos × tags, may be suggested, ignoring the blocklist."""
    mask = np.ones(pairs.nnz, bool)
    for tags in (catalogue.given, catalogue.accepted, catalogue.rejected):
        mask &= sparse.gather_values(catalogue.build_tag_matrix(slots, tags), pairs) == 0
    if options.only_concepts:
        mask &= np.isin(pairs.indices, catalogue.vocabulary.concepts)
    return mask


def select_tags(
    catalogue: Catalogue,
    slots: Slots,
    scores: Scores,
    blocked_tags: Collection[str],
    options: SelectionOptions,
    count_groups: Callable[[Keys], Array],
    new_tags: Sequence[NewTag] = (),
) -> Iterator[Selection]:
    """Yield the selection of each video in `slots`, which are the rows of `scores`.

    `new_tags` are those that no video has. `count_groups` gives the usage of tags, by their keys.
    """
    vocabulary, values = catalogue.vocabulary, scores.values
    blocked = vocabulary.find_all(blocked_tags)
    is_addable = compute_addable_mask(catalogue, slots, values, options)
    is_blocked = np.isin(values.indices, list(blocked))
    is_excluded = is_addable & is_blocked & (values.data >= options.threshold)
    withheld = np.zeros(len(slots), bool)
    withheld[offsets_to_row_indices(values.indptr)[is_excluded]] = True
    # Most scores are too low even for a runner-up. The margin allows for rounding.
    is_near_threshold = values.data >= options.threshold / 2 - 1e-4
    allowed = sparse.filter_entries(values, is_addable & ~is_blocked & is_near_threshold)
    best = sparse.top_k(allowed, 2 * options.top + 5, catalogue.keys[slots], vocabulary.keys)
    given = catalogue.build_tag_matrix(slots, catalogue.given)
    given = sparse.with_values(given, sparse.gather_values(values, given))

    calibrated = sparse.with_values(values, scores.calibrated)
    given_scores, candidates = _to_score_dicts(given, calibrated), _to_score_dicts(best, calibrated)
    if vocabulary.ancestors:
        for row, slot in enumerate(slots.tolist()):
            expanded = _add_ancestors(catalogue, slot, given_scores[row], candidates[row])
            withheld[row] |= not blocked.isdisjoint(expanded)
            candidates[row] = {tag: score for tag, score in expanded.items() if tag not in blocked}
    # A new tag has no id, so the complement of its index stands for one.
    blocked_names = set(map(vocabulary.canonicalize, blocked_tags)) if new_tags else set()
    for index, (row, spelling, value, _) in enumerate(new_tags):
        if vocabulary.canonicalize(spelling) in blocked_names:
            withheld[row] |= value >= options.threshold
        else:
            candidates[row][~index] = _Score(round(value, 4), calibrated=True)

    def get_spelling(tag: int) -> str:
        return new_tags[~tag].spelling if tag < 0 else vocabulary.get_display_spelling(tag)

    used = np.unique(np.concatenate([given.indices, best.indices]))
    usages = dict(zip(used.tolist(), count_groups(vocabulary.keys[used]).tolist(), strict=True))
    concepts = set(vocabulary.concepts.tolist())

    def describe_tag(tag: int) -> Suggested:
        name = new_tags[~tag].spelling if tag < 0 else vocabulary.names[tag]
        return Suggested(name, math.inf if tag in concepts else usages.get(tag, 0))

    for row, slot in enumerate(slots.tolist()):
        ranked, redundant = _sort_by_score(candidates[row]), set[int]()
        # Independent of `min_score`, so that a lower threshold only adds tags.
        strong = [tag for tag, score in ranked.items() if score.value >= BLEND_THRESHOLD]
        if strong and METHODS[options.method].uses_blend:
            fixed = map(describe_tag, {*given_scores[row], *catalogue.accepted[slot]})
            added = {tag: describe_tag(tag) for tag in strong}
            redundant = find_redundant_tags(catalogue.analyzer, fixed, added)
            for tag in redundant:
                value = round(ranked[tag].value * _REDUNDANCY_FACTOR, 4)
                ranked[tag] = ranked[tag]._replace(value=value)
            ranked = _sort_by_score(ranked)
        ranked_values = np.array([score.value for score in ranked.values()])
        is_selected = options.select_pairs(np.zeros(len(ranked), int), ranked_values).tolist()
        tags, runners_up = list(_iter_fixed_tags(catalogue, slot, given_scores[row], blocked)), {}
        for (tag, score), selected in zip(ranked.items(), is_selected, strict=True):
            if selected:
                tags.append(score.to_tag(get_spelling(tag), given=False))
            elif score.value >= options.threshold / 2:
                runners_up[get_spelling(tag)] = score.value
        is_withheld = bool(withheld[row]) or not blocked.isdisjoint(catalogue.accepted[slot])
        yield Selection(
            sorted(tags, key=lambda tag: -tag.score), runners_up, is_withheld, redundant
        )


def _sort_by_score(scores: Mapping[int, _Score]) -> dict[int, _Score]:
    return dict(sorted(scores.items(), key=lambda item: -item[1].value))


def _iter_fixed_tags(
    catalogue: Catalogue, slot: int, given_scores: Mapping[int, _Score], blocked: Collection[int]
) -> Iterator[Tag]:
    """Yield the given and the accepted tags, which are listed regardless of their scores."""
    accepted, rejected = catalogue.accepted[slot], catalogue.rejected[slot]
    for tag, spelling in zip(catalogue.given[slot], catalogue.given_spellings[slot], strict=True):
        if tag in accepted:
            yield Tag(spelling, 1.0, 1.0, given=True, accepted=True)
        else:
            score = _Score(0.0, True) if tag in rejected else given_scores[tag]
            yield score.to_tag(spelling, given=True)
    added = (tag for tag in accepted if tag not in given_scores and tag not in blocked)
    for spelling in sorted(map(catalogue.vocabulary.get_display_spelling, added)):
        yield Tag(spelling, 1.0, 1.0, given=False, accepted=True)


def _to_score_dicts(scores: Matrix, calibrated: Matrix) -> list[dict[int, _Score]]:
    """Convert each row of `scores` to `{tag: rounded score}`, in entry order."""
    values = round_scores(scores.data).tolist()
    flags = (sparse.gather_values(calibrated, scores) > 0).tolist()
    entries = list(zip(scores.indices.tolist(), map(_Score, values, flags), strict=True))
    return [dict(entries[start:end]) for start, end in pairwise(scores.indptr.tolist())]


def _add_ancestors(
    catalogue: Catalogue,
    slot: int,
    given_scores: Mapping[int, _Score],
    candidates: dict[int, _Score],
) -> dict[int, _Score]:
    """Return `candidates` plus the ancestors of them and of the trusted tags, best first.

    Each concept gets the best score of itself and its descendants.
    """
    row = catalogue.build_tag_matrix(np.array([slot], np.int32))
    trusted = {
        tag: _Score(round(weight, 4), tag not in given_scores or given_scores[tag].calibrated)
        for tag, weight in zip(row.indices.tolist(), row.data.tolist(), strict=True)
    }
    excluded, expanded = {*given_scores, *trusted, *catalogue.rejected[slot]}, dict[int, _Score]()
    for tag, score in (trusted | candidates).items():
        # Ancestors are inserted first, so that `top` never keeps a child and drops its parent.
        for implied in (*sorted(catalogue.vocabulary.ancestors.get(tag, ())), tag):
            if implied not in excluded:
                expanded[implied] = max(expanded.get(implied, score), score)
    return _sort_by_score(expanded)

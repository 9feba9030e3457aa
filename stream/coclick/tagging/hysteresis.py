"""Decide whether a new ranking differs enough from the published result to replace it."""

from typing import NamedTuple

from coclick.events.identity import hash_query
from coclick.events.records import Result, Tag
from coclick.tagging.tagger import Ranking, TaggerOptions

# Adding or removing a tag is published only once its score is this far past the threshold.
THRESHOLD_MARGIN = 0.02
# The smallest score change that is published for a tag that stays listed.
MIN_SCORE_CHANGE = 0.1
# BLAS rounds by a video's position in its batch, which can change a confidence's last digit.
_ROUNDING_NOISE = 1.5e-4


class ResultSummary(NamedTuple):
    """The fields of a published result that are compared with a new ranking."""

    tags: list[Tag]
    # Query hashes. Query text may have to be erased, so it is stored only on the servers.
    search_terms: list[int]

    @classmethod
    def from_result(cls, result: Result | Ranking) -> ResultSummary:
        return cls(result.tags, list(map(hash_query, result.search_terms)))


def has_changed(published: ResultSummary, ranking: Ranking) -> bool:
    """Return whether anything differs, apart from rounding noise in the confidences."""
    current = ResultSummary.from_result(ranking)
    if published == current:
        return False
    if published.search_terms != current.search_terms or len(published.tags) != len(current.tags):
        return True
    old_tags = {tag.tag: tag for tag in published.tags}
    return not all(
        (old := old_tags.get(tag.tag))
        and _get_flags(old) == _get_flags(tag)
        and abs(old.score - tag.score) <= (0 if tag.confidence is None else _ROUNDING_NOISE)
        for tag in current.tags
    ) or all(tag.confidence is None for tag in current.tags)


def exceeds_publish_threshold(
    published: ResultSummary, ranking: Ranking, options: TaggerOptions
) -> bool:
    """Like `has_changed`, but ignore order, small score changes and tags near the threshold."""
    if set(published.search_terms) != set(map(hash_query, ranking.search_terms)):
        return True
    old_tags, new_tags = ({tag.tag: tag for tag in result.tags} for result in (published, ranking))
    for name, tag in new_tags.items():
        if (old := old_tags.get(name)) is None:
            threshold = _compute_entry_threshold(published.tags, options)
            if _is_fixed(tag) or tag.score >= threshold + THRESHOLD_MARGIN:
                return True
        elif _get_flags(old) != _get_flags(tag) or abs(old.score - tag.score) >= MIN_SCORE_CHANGE:
            return True
    # A blocked, rejected or deleted tag is not a runner-up, so its removal is published at once.
    removed_tags = (tag for name, tag in old_tags.items() if name not in new_tags)
    return any(
        _is_fixed(tag)
        or ranking.runners_up.get(tag.tag, -1)
        < _compute_entry_threshold(ranking.tags, options) - THRESHOLD_MARGIN
        for tag in removed_tags
    )


def _get_flags(tag: Tag) -> tuple[bool, bool, bool]:
    return tag.given, tag.accepted, tag.confidence is None


def _is_fixed(tag: Tag) -> bool:
    """Return whether `tag` is listed regardless of its score."""
    return tag.given or tag.accepted


def _compute_entry_threshold(listed_tags: list[Tag], options: TaggerOptions) -> float:
    """Return the score that a tag needs to enter `listed_tags`, which may already be full."""
    added_scores = [listed.score for listed in listed_tags if not _is_fixed(listed)]
    if len(added_scores) >= options.top:
        return min(added_scores, default=1.0)
    return options.threshold

"""Detection of input problems that prevent learning, shared by file commands and deployments."""

from typing import NamedTuple

# If a smaller fraction of clicks matches the catalogue, the two probably use different video ids.
_MIN_MATCH_RATIO = 0.1


class InputCounts(NamedTuple):
    videos: int
    tagged_videos: int
    clicks: int
    # Clicks on a video of the catalogue.
    matched_clicks: int
    # Query ids on clicks without a query, and how many of those were joined to a search event.
    query_ids: int
    joined_query_ids: int
    # Videos that had tags, and have none since a recent edit.
    stripped_videos: int = 0


def is_mass_tag_removal(stripped_count: int, previously_tagged_count: int) -> bool:
    return stripped_count > max(previously_tagged_count / 2, 1)


def find_problems(counts: InputCounts, has_concepts: bool) -> dict[str, str]:
    """Return a description of each problem, keyed by metric label. `counts` may be sampled."""
    problems = {}
    if counts.videos and counts.matched_clicks < _MIN_MATCH_RATIO * counts.clicks:
        subject = "under a tenth of the clicks are" if counts.matched_clicks else "no click is"
        problems["unmet_clicks"] = f"{subject} on a video of the catalogue"
    if counts.videos and not (counts.tagged_videos or has_concepts):
        problems["no_tags"] = "no video of the catalogue has tags"
    if is_mass_tag_removal(counts.stripped_videos, counts.stripped_videos + counts.tagged_videos):
        problems["lost_tags"] = "most videos that had tags have lost them all"
    if counts.query_ids and not counts.joined_query_ids:
        problems["unjoined_queries"] = "clicks have a query_id, but none has found its query"
    return problems


# The default remedy for each problem.
REMEDIES = {
    "unmet_clicks": "make their ids match, with --field videos.video=NAME or clicks.video=NAME",
    "no_tags": "name their column with --field tags=NAME, or give a list of tags with --concepts",
    "lost_tags": "check that the catalogue's producer still includes them, and send it again",
    "unjoined_queries": "add the events that have a query_id and a user_query to the clicks",
}

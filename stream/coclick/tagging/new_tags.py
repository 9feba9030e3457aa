"""New tags: phrases of a video's title or queries that no other channel has as a tag."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.events.identity import contains_contact_info
from coclick.tagging.candidates import NovelPhrases

# Most phrases score almost 0, and are not worth listing even with `--min-score 0`.
_MIN_CONFIDENCE = 0.1


class NewTag(NamedTuple):
    # The video's row in its batch.
    row: int
    spelling: str
    score: float
    # The query that contains the phrase, or "" if it is from the title.
    query: str


def select_new_tags(phrases: NovelPhrases, confidences: Array) -> list[NewTag]:
    """Return the phrases that overlap no better one, best first, and each tag once per video."""
    table, used_tokens, used_keys = phrases.table, set[int](), set[tuple[int, int]]()
    order = np.argsort(-confidences, kind="stable")[
        : np.count_nonzero(confidences >= _MIN_CONFIDENCE)
    ]
    new_tags = []
    for index, score in zip(
        phrases.indices[order].tolist(), confidences[order].tolist(), strict=True
    ):
        row, spelling = int(table.rows[index]), table.spellings[index]
        tokens, key = (
            range(table.first[index], table.last[index] + 1),
            (row, int(table.keys[index])),
        )
        if key in used_keys or not used_tokens.isdisjoint(tokens):
            continue
        used_keys.add(key)
        used_tokens.update(tokens)
        if not contains_contact_info(spelling):
            query = table.get_source_text(index) if table.is_query[index] else ""
            new_tags.append(NewTag(row, spelling, score, query))
    return new_tags


def build_score_matrix(new_tags: Sequence[NewTag], tags: Sequence[int], like: Matrix) -> Matrix:
    """Return the scores of `new_tags`, whose ids are `tags`, with the rows of `like`."""
    rows = np.array([tag.row for tag in new_tags], np.int64)
    order = np.argsort(rows, kind="stable")
    offsets = np.searchsorted(rows[order], np.arange(like.shape[0] + 1))
    scores = np.array([tag.score for tag in new_tags])[order]
    width = max(like.shape[1], max(tags, default=0) + 1)
    return sparse.build_matrix(offsets, np.array(tags, np.int64)[order], scores, width)

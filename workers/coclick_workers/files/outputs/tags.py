"""Output rows for (video, tag) pairs, and a counter of added tags."""

from collections.abc import Iterable, Iterator
from itertools import batched

from msgspec import Struct

from coclick.events.identity import hash_video_id
from coclick.events.records import Result
from coclick.store.primitives import Store
from coclick.store.tables.videos import read_entries
from coclick_workers.files.inputs.summary import format_count, logger


class TagRow(Struct, gc=False):
    video: str
    title: str
    tag: str
    confidence: float | None
    given: bool


class MarkedTagRow(TagRow, gc=False):
    visible: bool


def iter_tag_rows(
    results: Iterable[Result], store: Store, mark_hidden: bool = False
) -> Iterator[TagRow]:
    """Yield a row per tag. Titles are read from `store`, because results have none."""
    tagged = (result for result in results if result.tags)
    for batch in batched(tagged, 2000):
        entries = read_entries(store, [hash_video_id(result.video) for result in batch])
        titles = {entry.video.video: entry.video.title for entry in entries}
        for result in batch:
            title = titles.get(result.video, "")
            for tag in result.tags:
                fields = result.video, title, tag.tag, tag.confidence, tag.given
                yield MarkedTagRow(*fields, result.visible) if mark_hidden else TagRow(*fields)


class AddedTagCounter:
    def __init__(self) -> None:
        self._tag_count = self._video_count = self._empty_count = 0

    def count_result(self, result: Result) -> Result:
        """Count the added tags of `result`, and return it unchanged."""
        added = sum(not tag.given for tag in result.tags)
        self._tag_count, self._video_count = (
            self._tag_count + added,
            self._video_count + bool(added),
        )
        self._empty_count += not result.tags
        return result

    def log_totals(self) -> None:
        if self._tag_count:
            logger.info(
                "added %s to %s",
                format_count(self._tag_count, "tag"),
                format_count(self._video_count, "video"),
            )
        else:
            logger.info("added no tags: a lower --min-score includes tags with less evidence")
        if self._empty_count:
            logger.info("still without any tag: %s", format_count(self._empty_count, "video"))

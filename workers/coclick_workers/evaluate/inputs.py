"""Reads the inputs once, deferring the catalogue so that tags can be held out before ingestion."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from coclick.catalogue.video_tags import CatalogueEntry
from coclick.events.identity import hash_video_id
from coclick.events.records import Click, Event, Verdict, Video
from coclick.store.tables.videos import read_entries
from coclick_workers.admin.backfill.batching import EventSource
from coclick_workers.embedded import EmbeddedPipeline


def feed_clicks(
    pipeline: EmbeddedPipeline,
    sources: Sequence[EventSource],
    is_held_out: Callable[[Click], bool] = lambda _: False,
) -> list[CatalogueEntry]:
    """Ingest only the clicks, and return the catalogue that `sources` would have produced.

    Video metadata is stripped from click rows, because it could leak a held-out tag. Clicks for
    which `is_held_out` is true contribute only their metadata.
    """
    records: list[Video | Verdict] = []
    clicks_by_metadata: dict[Video, Click] = {}

    def strip_catalogue_data(source: EventSource) -> Iterator[Event]:
        for event in source:
            if isinstance(event, Video | Verdict):
                records.append(event)
            elif isinstance(event, Click):
                if event.title or event.description or event.tags:
                    metadata = Video(event.video, event.title, event.description, event.tags)
                    clicks_by_metadata.setdefault(metadata, event)
                if not is_held_out(event):
                    yield replace(event, title="", description="", tags=())
            else:
                yield event

    pipeline.ingest_events(*map(strip_catalogue_data, sources))
    # A scratch pipeline resolves conflicting records, and fills missing fields from click rows.
    scratch = EmbeddedPipeline(pipeline.settings)
    scratch.ingest_events(records, clicks_by_metadata.values())
    keys = dict.fromkeys(hash_video_id(video.video) for video in (*records, *clicks_by_metadata))
    return read_entries(scratch.store, list(keys))

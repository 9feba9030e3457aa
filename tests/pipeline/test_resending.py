"""Sending a catalogue or verdict file again changes nothing, and a broken export is rejected."""

import time
from contextlib import closing

import pytest

from coclick.errors import CoclickError
from coclick.events.identity import hash_video_id
from coclick.events.records import Verdict, Video
from coclick.formats.parsing.parser import Parser
from coclick.store.tables.videos import read_entries
from coclick_workers.admin.backfill.batching import send_events
from coclick_workers.admin.backfill.edits import EditSender
from coclick_workers.admin.backfill.spool import EventSpool, FileOrigin
from coclick_workers.ingest.worker import Ingest
from tests.support.pipeline import InMemoryPipeline

CATALOGUE = [Video(f"v{number}", "title", tags=("halo",)) for number in range(6)]
ACCEPT, REJECT = (Verdict("v0", "mars", decision) for decision in ("accept", "reject"))


@pytest.fixture(params=["retained", "expired"])
def pipeline(request):
    """A pipeline whose input topics either retain or delete the records that ingest has read."""
    pipeline = InMemoryPipeline()
    if request.param == "retained":
        pipeline.log.delete_records = lambda offsets: None
    return pipeline


retained_only = pytest.mark.parametrize("pipeline", ["retained"], indirect=True)


def send_file(pipeline, events, name="export", reapply=False):
    # Edits are ordered by millisecond timestamps.
    time.sleep(0.002)
    topics, origin = pipeline.topics, FileOrigin(name, time.time_ns())
    with closing(EventSpool(events)) as spool:
        topic = topics.verdicts if spool.has_verdicts else topics.videos
        sender = EditSender(pipeline.log, topics, topic, Parser("videos"), reapply)
        sender.validate_tag_removal([(origin, spool)])
        resent_count = sender.send_file(origin, spool)
    pipeline.drain_worker(pipeline.ingest)
    return resent_count


def read_entry(pipeline, video_id):
    return read_entries(pipeline.store, [hash_video_id(video_id)])[0]


def read_decisions(pipeline):
    return {verdict.tag: verdict.verdict for verdict in read_entry(pipeline, "v0").verdicts}


def assert_resending_keeps_later_edits(pipeline):
    pipeline.send_videos({"video": "v0", "visible": False}, {"video": "v1", "deleted": True})
    pipeline.send_verdicts({"video": "v0", "tag": "mars", "verdict": "reject"})
    for name in ("export", "copy", "export"):
        assert send_file(pipeline, CATALOGUE, name) == 6
        assert send_file(pipeline, [ACCEPT], "verdicts") == 1
        assert not read_entry(pipeline, "v0").video.visible
        assert read_entry(pipeline, "v1").video.deleted
        assert read_decisions(pipeline) == {"mars": "reject"}


def test_resent_files_keep_later_edits_unless_reapplied(pipeline):
    assert (send_file(pipeline, CATALOGUE), send_file(pipeline, [ACCEPT], "verdicts")) == (0, 0)
    assert_resending_keeps_later_edits(pipeline)
    assert send_file(pipeline, CATALOGUE, reapply=True) == 0
    assert send_file(pipeline, [ACCEPT], "verdicts", reapply=True) == 0
    assert [read_entry(pipeline, video.video).video for video in CATALOGUE] == CATALOGUE
    assert read_decisions(pipeline) == {"mars": "accept"}


@retained_only
def test_files_that_earlier_releases_sent_without_logging_are_recognised(pipeline):
    send_events(pipeline.log, pipeline.topics, [*CATALOGUE, ACCEPT])
    assert_resending_keeps_later_edits(pipeline)


@retained_only
def test_superseded_row_is_omitted_so_that_compaction_keeps_the_later_record(pipeline):
    send_file(pipeline, CATALOGUE)
    pipeline.send_videos({"video": "v0", "deleted": True})
    send_file(pipeline, CATALOGUE)
    records = pipeline.log.partitions[pipeline.topics.videos, 0].records
    assert [record.key for record in records].count(b"v0") == 1


@pytest.mark.parametrize("pipeline", ["expired"], indirect=True)
def test_resent_files_fill_a_rebuilt_store(pipeline):
    for _ in range(2):
        send_file(pipeline, CATALOGUE)
        send_file(pipeline, [ACCEPT], "verdicts")
        assert (pipeline.read_totals().videos, read_decisions(pipeline)) == (6, {"mars": "accept"})
        for tables in pipeline.store.shards:
            for name in ("videos", "verdicts", "counts"):
                tables[name].clear()
        pipeline.ingest = Ingest(pipeline.deployment)


def test_export_that_changes_back_is_a_new_edit(pipeline):
    for title in ("first", "second", "first"):
        assert send_file(pipeline, [Video("v0", title)]) == 0
        assert read_entry(pipeline, "v0").video.title == title


def test_only_the_appended_rows_of_a_verdict_file_are_new(pipeline):
    send_file(pipeline, CATALOGUE)
    send_file(pipeline, [ACCEPT], "verdicts")
    pipeline.send_verdicts({"video": "v0", "tag": "mars", "verdict": "reject"})
    rows = [ACCEPT, Verdict("v0", "moon", "accept")]
    assert send_file(pipeline, rows, "verdicts") == 1
    assert read_decisions(pipeline) == {"mars": "reject", "moon": "accept"}
    assert send_file(pipeline, [*rows, REJECT, ACCEPT], "verdicts") == 2
    assert read_decisions(pipeline) == {"mars": "accept", "moon": "accept"}


@retained_only
def test_catalogue_that_strips_most_tags_is_rejected_before_anything_is_sent(pipeline):
    pipeline.send_videos(*CATALOGUE)
    end_offsets = pipeline.log.get_end_offsets(pipeline.log.partitions)
    with pytest.raises(CoclickError, match=r"from 4 of the 6 tagged videos.*--allow-tag-removal"):
        send_file(pipeline, [Video(video.video) for video in CATALOGUE[:4]])
    assert pipeline.log.get_end_offsets(end_offsets) == end_offsets
    send_file(pipeline, [Video(video.video, unchanged=("tags",)) for video in CATALOGUE])
    send_file(pipeline, [Video(video.video) for video in CATALOGUE[:3]])
    send_file(pipeline, [Video(video.video, deleted=True) for video in CATALOGUE])

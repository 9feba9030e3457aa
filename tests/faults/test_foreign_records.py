"""Records that another producer wrote to coclick's own topics."""

import msgspec
import pytest

from coclick.messaging.messages import encode_message
from coclick.messaging.protocol import Message, read_to_end
from coclick_workers.runtime.topics.send_log import read_send_log
from tests.support.pipeline import InMemoryPipeline

UNDECODABLE_VALUES = [
    None,
    b"",
    b"hello",
    b'{"type": "touch"}',
    b"\x91" * 100_000,
    b"\x81\xa2\xff\xfe\x01",
]
INVALID_MESSAGES = {
    "touched": [
        {"type": "touch", "cause": 2, "videos": b"odd"},
        {"type": "touch", "cause": 9, "videos": b""},
        {"type": "sweep", "rows": False, "tags": False},
    ],
    "triplets": [
        {"type": "triplets", "contexts": bytes(8), "queries": [], "better": b"", "worse": b""}
    ],
    "control": [
        {"type": "rule", "kind": "visitor", "subject": "x", "active": True, "revision": 1},
        {"type": "rule", "kind": "tag", "subject": "x", "active": True, "revision": -1},
    ],
    "sent": [{"file": None, "batches": {}, "rows": b"odd"}],
    "joined": [[["x"]], [[2**64 - 1, "", 1, 1, 1]], [[1, "", 1, 1, 2**62]]],
    "verdicts": [{"video": "a"}],
}


def get_tags_after_sending(pipeline, topic, values):
    pipeline.send_videos({"video": "a", "tags": ["halo"]}, {"video": "b"})
    pipeline.train_and_retag()
    pipeline.log.send([Message(getattr(pipeline.topics, topic), value) for value in values])
    pipeline.deployment.control.sync_rules()
    assert not list(read_send_log(pipeline.log, pipeline.topics))
    pipeline.send_clicks({"session": "s", "video": "a"}, {"session": "s", "video": "b"})
    pipeline.train_and_retag()
    return {result.video: [tag.tag for tag in result.tags] for result in pipeline.export_results()}


@pytest.mark.parametrize("topic", INVALID_MESSAGES)
def test_foreign_records_are_rejected_and_processing_continues(topic):
    pipeline, values = (
        InMemoryPipeline(),
        [*UNDECODABLE_VALUES, *map(encode_message, INVALID_MESSAGES[topic])],
    )
    assert get_tags_after_sending(pipeline, topic, values) == {"a": ["halo"], "b": ["halo"]}
    batches = read_to_end(pipeline.log, {(pipeline.topics.rejects, 0): 0})
    rejects = [msgspec.json.decode(record.value) for batch in batches for record in batch.records]
    assert {reject["topic"] for reject in rejects} == {getattr(pipeline.topics, topic)}
    assert len({reject["offset"] for reject in rejects}) == len(values)


def test_foreign_records_on_the_tags_topic_are_not_results():
    assert get_tags_after_sending(InMemoryPipeline(), "tags", UNDECODABLE_VALUES) == {
        "a": ["halo"],
        "b": ["halo"],
    }

"""Dumps of a small synthetic deployment, one per storage format. Every release must open them all.

Never regenerate a dump. When the format changes, add one with
`python -m tests.upgrades.dumps REDIS_URL`.
"""

import gzip
import sys
from dataclasses import replace
from pathlib import Path

import msgpack
import msgspec
import redis

from coclick.messaging.memory import MemoryLog
from coclick.messaging.messages import FullRetagRequest, ModelRequest, encode_message
from coclick.messaging.protocol import Message, read_to_end
from coclick.store.backends.redis import RedisStore
from coclick.store.tables.layout import FORMAT_VERSION
from coclick_workers.admin.backfill.batching import send_events
from coclick_workers.admin.backfill.sender import FileSender
from coclick_workers.admin.backfill.spool import EventSpool, FileOrigin
from coclick_workers.admin.retention.erasure import erase_personal_data
from coclick_workers.config.settings import Settings
from coclick_workers.demo.sample import make_sample
from coclick_workers.ingest.worker import Ingest
from coclick_workers.learn.worker import Learn
from coclick_workers.retag.worker import Retag
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.topics import results

FORMAT_1_SETTINGS = Settings(
    cache="none",
    namespace="stored",
    dimensions=4,
    partitions=1,
    retag_interval=0,
    keep_query_days=0,
    keep_session_days=0,
)
# Without an encoder, the stored blend does not depend on a downloaded model.
SETTINGS = replace(FORMAT_1_SETTINGS, encoder="none")


def _get_dump_path(format_version):
    return Path(__file__).with_name(f"format-{format_version}.msgpack.gz")


def _create_deployment(settings, url):
    return Deployment(settings, MemoryLog(), RedisStore(url, settings.namespace), on_demand=True)


def _run_until_idle(worker):
    while worker.step(0):
        pass


def run_full_retag(deployment):
    request = FullRetagRequest(rows=True, tags=True)
    deployment.log.send([Message(deployment.topics.touched, encode_message(request))])
    _run_until_idle(Retag(deployment))


def run_all_workers(deployment):
    """Ingest all input, train a model, and retag every video."""
    _run_until_idle(Ingest(deployment))
    deployment.log.send([Message(deployment.topics.triplets, encode_message(ModelRequest()))])
    _run_until_idle(Learn(deployment))
    run_full_retag(deployment)


def read_results(deployment):
    return list(results.read_latest_results(deployment.log, deployment.topics.tags))


def read_all_hashes(url):
    client = redis.from_url(url)
    return {key: client.hgetall(key) for key in client.scan_iter(_type="hash")}


def read_dump(format_version):
    return msgpack.unpackb(gzip.decompress(_get_dump_path(format_version).read_bytes()))


def restore_dump(format_version, url):
    """Load the dump into the Redis at `url` and a new in-memory log, and return the deployment."""
    dump, client = read_dump(format_version), redis.from_url(url)
    for key, fields in dump["hashes"].items():
        client.hset(key, mapping=fields)
    for key, entries in dump["streams"].items():
        for entry_id, fields in entries:
            client.xadd(key, fields, entry_id)
    deployment = _create_deployment(FORMAT_1_SETTINGS if format_version == 1 else SETTINGS, url)
    log = deployment.log
    for topic, records in dump["topics"].items():
        log.send([Message(topic, value, key, 0, headers) for value, key, headers in records])
    for group, offsets in dump["groups"].items():
        log.groups[group] |= {(topic, 0): offset for topic, offset in offsets.items()}
    return deployment


def write_dump(url):
    """Build a deployment on the empty Redis at `url`, and dump it under the current format."""
    deployment = _create_deployment(SETTINGS, url)
    sample = make_sample(videos_per_subject=6, visit_count=1200)
    log, topics, client = deployment.log, deployment.topics, redis.from_url(url)
    send_events(log, topics, sample.videos)
    FileSender(log, topics, EventSpool(sample.clicks), FileOrigin("sample", 0)).send_file()
    rows = [{"video": "v0001", "query_id": "unjoined", "user": "u1"}, {"query": "no video"}]
    log.send([Message(topics.clicks[0], msgspec.json.encode(rows))])
    deployment.control.append_rules([("tag", "music")])
    verdicts = [
        {"video": video_id, "tag": tags[0], "verdict": "accept" if index % 4 else "reject"}
        for index, (video_id, tags) in enumerate(list(sample.truth.items())[:12])
    ]
    log.send([Message(topics.verdicts, msgspec.json.encode(verdicts))])
    erase_personal_data(deployment, ["erased"], [], [])
    run_all_workers(deployment)
    internal_topics = topics.control, topics.triplets, topics.touched, topics.tags, topics.sent
    keys = {kind: list(client.scan_iter("stored:*", _type=kind)) for kind in ("hash", "stream")}
    dump = {
        "hashes": {key: client.hgetall(key) for key in keys["hash"]},
        "streams": {key: client.xrange(key) for key in keys["stream"]},
        "topics": {
            topic: [
                (record.value, record.key, record.headers)
                for batch in read_to_end(log, {(topic, 0): 0})
                for record in batch.records
            ]
            for topic in (*topics.inputs, *internal_topics)
        },
        "groups": {
            group: {topic: offset for (topic, _), offset in offsets.items()}
            for group, offsets in log.groups.items()
        },
    }
    _get_dump_path(FORMAT_VERSION).write_bytes(gzip.compress(msgpack.packb(dump)))


if __name__ == "__main__":
    write_dump(sys.argv[1])

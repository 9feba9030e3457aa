"""Helpers that inspect what ingest has stored and rejected."""

import base64
import json
from functools import partial

import numpy as np

from coclick.events.identity import hash_video_id
from coclick.messaging.protocol import Message, list_partitions, read_to_end
from coclick.store.tables.edges import BY_VIDEO, StoredGraph, scan_edges
from coclick.store.tables.progress import ShardOffsets
from tests.support.cli import wait_until
from tests.support.pipeline import InMemoryPipeline


def read_edge_weights(store):
    return {(video, entry.peer): entry.weight for video, entry in scan_edges(store, BY_VIDEO)}


def read_query_weights(store, video):
    """Return the edge weight of each query text of `video`, ignoring the privacy threshold."""
    graph = StoredGraph(store)
    edges = graph.read_video_edges(np.array([hash_video_id(video)]))
    weights = zip(graph.read_query_texts(edges.peers), edges.weights.tolist(), strict=True)
    return {text: weight for text, weight in weights if text}


def decode_rejects(records):
    rejects = [json.loads(record.value) for record in records]
    return [reject | {"payload": base64.b64decode(reject["payload"])} for reject in rejects]


class RawInputPipeline(InMemoryPipeline):
    def send_raw(self, *values):
        self.log.send([Message(self.topics.clicks[0], value) for value in values])
        self.drain_worker(self.ingest)

    def read_rejects(self):
        batches = read_to_end(self.log, {(self.topics.rejects, 0): 0})
        return decode_rejects(record for batch in batches for record in batch.records)

    def get_committed_offset(self):
        return self.log.get_committed_offsets(self.topics.get_group_id("ingest")).get(
            (self.topics.clicks[0], 0), 0
        )


def wait_until_ingested(cluster):
    """Wait until ingest has consumed the input topics, and then the joined topic."""
    for names in (("clicks", "videos"), ("joined",)):
        end_offsets = cluster.log.get_end_offsets(
            list_partitions(cluster.log, *map(cluster.get_topic_name, names))
        )
        wait_until(partial(_has_reached_offsets, cluster.store, end_offsets))


def _has_reached_offsets(store, end_offsets):
    shard_offsets = ShardOffsets(store)
    return all(
        shard_offsets.get_resume_offset(partition) >= end
        for partition, end in end_offsets.items()
        if end
    )

"""An embedded pipeline that tests drive record by record."""

import time

import msgspec

from coclick.messaging.protocol import Message, read_to_end
from coclick.store.tables import counts
from coclick.store.tables.edges import BY_CONTEXT, scan_edges
from coclick_workers.config.settings import Settings
from coclick_workers.embedded import EmbeddedPipeline


class InMemoryPipeline(EmbeddedPipeline):
    """Each `send_*` method produces JSON records and runs ingest until it has consumed them."""

    def __init__(self, **settings):
        super().__init__(Settings(**{"method": "coclick+wn", "min_score": 0} | settings))

    def _send_rows(self, topic, rows):
        # Write-back detection requires the record's timestamp to be later than the suggestion's.
        time.sleep(0.002)
        self.log.send([Message(topic, msgspec.json.encode(row)) for row in rows])
        self.drain_worker(self.ingest)

    def send_videos(self, *rows):
        self._send_rows(self.topics.videos, rows)

    def send_verdicts(self, *rows):
        self._send_rows(self.topics.verdicts, rows)

    def send_clicks(self, *rows):
        self._send_rows(self.topics.clicks[0], rows)

    def send_session(self, session_id, *videos):
        self.send_clicks(*({"session": session_id, "video": video} for video in videos))

    def drain_and_get_results(self):
        """Process pending invalidations, without a full retag, and return the results."""
        self.drain_worker(self.retagger)
        return {result.video: msgspec.to_builtins(result) for result in self.export_results()}

    def converge_and_get_results(self):
        """Train a model, retag every video and return the results."""
        self.train_and_retag()
        return self.drain_and_get_results()

    def read_published_records(self):
        batches = read_to_end(self.log, {(self.topics.tags, 0): 0})
        return [record for batch in batches for record in batch.records]

    def read_totals(self):
        return counts.read_totals(self.store)

    def read_edge_weights(self):
        return sorted(entry.weight for _, entry in scan_edges(self.store, BY_CONTEXT))

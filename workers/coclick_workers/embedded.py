"""Run ingest, learn and retag in one process, on the in-memory log and store."""

from collections.abc import Iterator
from dataclasses import replace

from tqdm import tqdm

from coclick.events.records import Result
from coclick.messaging.memory import MemoryLog
from coclick.messaging.messages import FullRetagRequest, ModelRequest, encode_message
from coclick.messaging.protocol import Message
from coclick.store.backends.memory import MemoryStore
from coclick_workers.admin.backfill import batching
from coclick_workers.config.settings import Settings
from coclick_workers.ingest.worker import Ingest
from coclick_workers.learn.worker import Learn
from coclick_workers.retag.worker import Retag
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.logs import PROGRESS_BAR_OPTIONS
from coclick_workers.runtime.loop import Worker
from coclick_workers.runtime.topics import results

# Nothing is persisted, so the key need not be secret. A fixed key makes runs reproducible.
_HASH_KEY = "embedded"


class EmbeddedPipeline:
    """Steps the workers on the caller's thread. No work is triggered by a timer."""

    def __init__(self, settings: Settings) -> None:
        self.settings = replace(
            settings,
            hash_key=settings.hash_key or _HASH_KEY,
            clicks_topic=(),
            videos_topic=None,
            verdicts_topic=None,
            start="earliest",
            partitions=1,
            retag_interval=0,
            cache="none",
            keep_query_days=0,
            keep_session_days=0,
        )
        self.log, self.store = MemoryLog(), MemoryStore()
        self.deployment = Deployment(self.settings, self.log, self.store, on_demand=True)
        self.topics = self.deployment.topics
        self.ingest, self.learner = Ingest(self.deployment), Learn(self.deployment)
        self.retagger = Retag(self.deployment)

    def ingest_events(self, *sources: batching.EventSource) -> None:
        """Send the events of each source to the log, and ingest them."""
        for source in sources:
            for group in batching.group_messages(batching.build_messages(source, self.topics)):
                self.log.send(group)
                self.drain_worker(self.ingest)

    def drain_worker(self, worker: Worker) -> None:
        """Step `worker` until it has no work left."""
        for _ in self._step_until_idle(worker):
            pass

    def _step_until_idle(self, worker: Worker) -> Iterator[None]:
        while worker.step(0):
            yield
        # Free the memory of the records that the worker has committed.
        self.log.delete_records(
            self.log.get_committed_offsets(self.topics.get_group_id(worker.name))
        )

    def train_model(self) -> None:
        self.log.send([Message(self.topics.triplets, encode_message(ModelRequest()))])
        for _ in tqdm(
            self._step_until_idle(self.learner),
            "learning",
            bar_format="{desc} {elapsed}",
            **PROGRESS_BAR_OPTIONS,
        ):
            pass

    def retag_all(self) -> None:
        self.log.send(
            [Message(self.topics.touched, encode_message(FullRetagRequest(rows=True, tags=True)))]
        )
        with tqdm(
            desc="tagging", total=100, bar_format="{l_bar}{bar}", **PROGRESS_BAR_OPTIONS
        ) as bar:
            for _ in self._step_until_idle(self.retagger):
                bar.update(round(100 * self.retagger.backlog.full_retags.progress) - bar.n)

    def train_and_retag(self) -> None:
        self.train_model()
        self.retag_all()

    def export_results(self) -> Iterator[Result]:
        """Yield the latest published result of each video."""
        return results.read_latest_results(self.log, self.topics.tags)

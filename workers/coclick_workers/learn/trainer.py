"""Model training: SGD on live triplets, epochs over stored clicks, and fitting of the blend."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import wait
from dataclasses import replace
from functools import lru_cache
from itertools import chain

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.keys import sort_unique
from coclick.arrays.ragged import lengths_to_offsets, offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Keys, Slots
from coclick.catalogue.videos import Catalogue
from coclick.messaging.messages import Triplets, unpack_keys
from coclick.similarity.contrastive import MIN_BATCH_VIDEOS, ContrastiveTrainer
from coclick.similarity.epoch_trainer import EpochTrainer
from coclick.similarity.features import inverse_frequencies, texts_of, tf_idf
from coclick.similarity.triplets import Preferences, is_held_out, sample_co_clicked
from coclick.store.tables.edges import StoredGraph
from coclick.store.tables.manifests import Checkpoint, ModelStatistics
from coclick.tagging.model import Model
from coclick.tagging.scoring.blend import Blend
from coclick.tagging.tagger import Tagger, TaggerInputs, TaggerOptions
from coclick.training.fitting import fit_blend, score_judged_pairs
from coclick.training.validation import ValidationMetrics
from coclick_workers.config.settings import Settings
from coclick_workers.runtime import metrics
from coclick_workers.runtime.loop import submit_to_daemon_thread

_EDGE_SAMPLE_SIZE = 500_000
_VIDEO_SAMPLE_SIZE, _CENTRE_SAMPLE_SIZE = 200_000, 10_000
# Training on stored clicks is repeated only after this many live triplets per sampled edge.
# Repeating it sooner would only add noise to the results.
_REPLAY_TRIPLET_RATIO = 0.05


class Trainer:
    """Owns the model in training. Generators yield between chunks so that the caller can poll."""

    def __init__(
        self,
        settings: Settings,
        catalogue: Catalogue,
        graph: StoredGraph,
        saved: tuple[Model, Checkpoint] | None,
    ) -> None:
        self._settings, self._catalogue, self._graph = settings, catalogue, graph
        untrained = Model.untrained(settings.dimensions, settings.as_printed), Checkpoint(0)
        self.model, checkpoint = saved or untrained
        self.accuracy, self.precision = checkpoint.accuracy, checkpoint.precision
        # Release 0.2.0 made a row of U from each session's key, and trained L on another scale.
        is_outdated = self.model.psvs.cosine and self.model.psvs.centre is None
        if is_outdated:
            self.model = replace(self.model, psvs=untrained[0].psvs)
        elif settings.as_printed:
            self.model.psvs.query_map.drop_untrained_rows()
        # Whether PSVS has yet to be trained on the stored clicks, even if no new one arrives.
        self.starts_untrained = saved is None or is_outdated
        self._get_stems = lru_cache(2**17)(catalogue.analyzer.stems)
        self._has_idf = saved is not None
        self._triplets_until_replay = 0.0
        self._rng = np.random.default_rng(checkpoint.offset)

    def refresh_idf(self) -> None:
        if len(slots := self._catalogue.sample_slots(_VIDEO_SAMPLE_SIZE)):
            idf = inverse_frequencies(self._catalogue.texts.words.gather(slots))
            self.model, self._has_idf = replace(self.model, idf=idf), True

    def train_on_triplets(self, batches: Sequence[Triplets]) -> None:
        """Train once on each triplet that is not held out."""
        if not self._has_idf:
            self.refresh_idf()
        columns = [(batch.contexts, batch.positives, batch.negatives) for batch in batches]
        keys = np.column_stack([unpack_keys(b"".join(part)) for part in zip(*columns, strict=True)])
        texts = list(chain.from_iterable(batch.queries for batch in batches))
        is_known = self._catalogue.slots.find(keys[:, 1].copy()) >= 0
        rows = np.flatnonzero(is_known & ~is_held_out(keys[:, 0], keys[:, 1]))
        if not self._settings.as_printed:
            # Consecutive triplets often share a context, and so are not negatives for each other.
            self._rng.shuffle(rows)
        queries = self._vectorize_queries([texts[row] for row in rows.tolist()])
        train = self._train_as_printed if self._settings.as_printed else self._train_contrastively
        if len(rows) and len(losses := train(queries, *keys[rows].T.copy())):
            self._triplets_until_replay -= len(losses)
            _record_losses("live", losses)

    def _train_as_printed(
        self, queries: Matrix, _: Keys, positives: Keys, negatives: Keys
    ) -> Array:
        """Run Algorithm 1 on the triplets that have a query and a known v⁻. Return the losses."""
        pairs = np.array([self._catalogue.slots.find(keys) for keys in (positives, negatives)])
        rows = np.flatnonzero((np.diff(queries.indptr) > 0) & (pairs[1] >= 0))
        slots, indices = np.unique(pairs[:, rows], return_inverse=True)
        triplets = np.column_stack([rows, *indices])
        videos = self._vectorize_videos(slots)
        return self.model.psvs.train(queries, videos, triplets, self._settings.learning_rate)

    def _train_contrastively(
        self, queries: Matrix, contexts: Keys, positives: Keys, negatives: Keys
    ) -> Array:
        """Return the losses. A context without words is represented by another of its videos."""
        find_slots, psvs = self._catalogue.slots.find, self.model.psvs
        has_words, co_clicked = np.diff(queries.indptr) > 0, np.full(len(contexts), -1)
        co_clicked[~has_words] = self._sample_co_clicked(
            contexts[~has_words], positives[~has_words]
        )
        rows = np.flatnonzero(has_words | (co_clicked >= 0))
        positive_slots, negative_slots = find_slots(positives), find_slots(negatives)
        random_slots = self._rng.integers(len(self._catalogue), size=MIN_BATCH_VIDEOS)
        slots = sort_unique(positive_slots, negative_slots, co_clicked, random_slots)
        videos = self._vectorize_videos(slots := slots[slots >= 0])
        positive_rows, negative_rows, co_clicked_rows = (
            np.where(column >= 0, np.searchsorted(slots, column), -1)
            for column in (positive_slots, negative_slots, co_clicked)
        )
        selection = sparse.build_matrix(
            lengths_to_offsets(co_clicked >= 0), co_clicked_rows[co_clicked >= 0], 1.0, len(slots)
        )
        terms = (psvs.query_map, queries), (psvs.video_map, selection @ videos)
        trainer = ContrastiveTrainer(terms, contexts, psvs.video_map, videos)
        triplets = np.column_stack([rows, positive_rows[rows], negative_rows[rows]])
        return trainer.train(triplets, self._settings.learning_rate, self._rng)

    def _sample_co_clicked(self, contexts: Keys, videos: Keys) -> Slots:
        """For each pair, sample the slot of another video in the same context, or -1."""
        unique_contexts, indices = np.unique(contexts, return_inverse=True)
        edges = self._graph.read_context_edges(unique_contexts)
        edge_contexts = unique_contexts[offsets_to_row_indices(edges.offsets)]
        edges = edges.filter(~is_held_out(edge_contexts, edges.peers))
        return self._catalogue.slots.find(sample_co_clicked(edges, indices, videos, self._rng))

    def train_on_stored_clicks(self) -> Iterator[None]:
        """Train on a sample of the stored edges if a replay is due, and centre the model."""
        if self._triplets_until_replay <= 0:
            yield from self._replay_edges()
        slots = self._catalogue.sample_slots(_CENTRE_SAMPLE_SIZE)
        self.model.psvs.fit_centre(self._vectorize_videos(slots))

    def _replay_edges(self) -> Iterator[None]:
        catalogue = self._catalogue
        contexts, edges = self._graph.sample(_EDGE_SAMPLE_SIZE)
        self._triplets_until_replay = _REPLAY_TRIPLET_RATIO * len(edges.peers)
        edges = edges.filter(catalogue.slots.find(edges.peers) >= 0)
        preferences = Preferences.from_edges(edges)
        clicked_slots = catalogue.slots.find(preferences.videos)
        slots = sort_unique(clicked_slots, catalogue.sample_slots(_VIDEO_SAMPLE_SIZE))
        yield
        queries = self._vectorize_queries(self._graph.read_query_texts(contexts))
        yield
        held_out_mask = is_held_out(contexts[preferences.contexts], preferences.videos)
        videos, clicked_rows = self._vectorize_videos(slots), np.searchsorted(slots, clicked_slots)
        epoch_trainer = EpochTrainer(
            self.model.psvs, queries, videos, preferences, clicked_rows, held_out_mask
        )
        if not self._settings.as_printed:
            for losses in epoch_trainer.run(self._settings.learning_rate, self._rng):
                _record_losses("replay", losses)
                yield
        self.accuracy = epoch_trainer.compute_accuracy(self._rng)

    def refit_blend(self, parallel: bool) -> Generator[None, None, Tagger]:
        """Fit the blend and update `model`. Return a tagger that uses the updated model."""
        inputs = TaggerInputs(self._catalogue, self._graph)
        tagger = Tagger(inputs, replace(self.model, blend=Blend()), TaggerOptions())
        # An index of millions of videos takes longer to build than the worker's liveness timeout.
        index_build = submit_to_daemon_thread(tagger.build_indexes)
        while not wait([index_build], 0.1).done:
            yield
        fit = yield from fit_blend(tagger := index_build.result(), self.model.blend, parallel)
        if fit.blend.weights:
            metrics.BLEND_REFITS.labels("adopted" if fit.adopted else "declined").inc()
        tagger.model = replace(self.model, blend=fit.blend)
        blend = replace(fit.blend, expectations=(yield from score_judged_pairs(tagger)))
        self.model = tagger.model = replace(self.model, blend=blend)
        self.precision = fit.precision
        return tagger

    def get_model_stats(self, validation: ValidationMetrics | None) -> ModelStatistics:
        slots = self._catalogue.get_visible_slots()
        tagged_count = int(self._catalogue.has_trusted_tags(slots).sum())
        return ModelStatistics(len(slots), tagged_count, validation)

    def _vectorize_queries(self, texts: list[str]) -> Matrix:
        return tf_idf(texts_of(list(map(self._get_stems, texts))), self.model.idf)

    def _vectorize_videos(self, slots: Slots) -> Matrix:
        return tf_idf(self._catalogue.texts.words.gather(slots), self.model.idf)


def _record_losses(source: str, losses: Array) -> None:
    metrics.TRIPLETS_TRAINED.labels(source).inc(len(losses))
    metrics.TRAINING_LOSS.labels("learn").set(losses.mean())

"""The tagger, shared by retag, explain, evaluate, serve and training."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.parallel import parallel_map
from coclick.arrays.ragged import offsets_to_row_indices
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array, Slots
from coclick.catalogue.blocklist import Blocklist
from coclick.catalogue.video_tags import Role
from coclick.catalogue.videos import Catalogue
from coclick.events.records import Tag
from coclick.signals.batch import Batch
from coclick.signals.registry import SIGNALS
from coclick.similarity.graph import ClickGraph
from coclick.similarity.indexes import Indexes, IndexKey, IndexState
from coclick.similarity.neighbours import Neighbours, RowLoader
from coclick.similarity.queries import select_search_terms
from coclick.tagging.candidates import Candidates, SignalSet
from coclick.tagging.methods import METHODS, Method
from coclick.tagging.model import Model
from coclick.tagging.new_tags import NewTag
from coclick.tagging.query_filter import filter_informative_queries
from coclick.tagging.related_videos import find_related_videos
from coclick.tagging.scoring.blend import Blend
from coclick.tagging.scoring.network import assign_folds
from coclick.tagging.scoring.verdict_calibration import VerdictCalibrator
from coclick.tagging.scoring.voting import compute_neighbour_votes, compute_propagation_weights
from coclick.tagging.selection import Scores, SelectionOptions, select_tags

# The most efficient number of videos to tag together.
TAGGING_BATCH_SIZE = 256
# Enough batches to keep the threads busy, and few enough for a worker to poll between chunks.
TAGGING_CHUNK_SIZE = 8 * TAGGING_BATCH_SIZE


@dataclass
class TaggerInputs:
    catalogue: Catalogue
    graph: ClickGraph
    # If None, the tagger computes and caches neighbour rows itself, and so misses later clicks.
    stored_rows: RowLoader | None = None
    blocks: Blocklist = field(default_factory=Blocklist)


@dataclass(frozen=True, kw_only=True)
class TaggerOptions(SelectionOptions):
    # Tag propagation's λ.
    damping: float = 0.5


class Ranking(NamedTuple):
    # The given, accepted and selected tags, best first.
    tags: list[Tag]
    # The scores of the best unselected tags, by spelling.
    runners_up: dict[str, float]
    search_terms: list[str]
    # Whether the blocklist excluded a tag or a search term.
    withheld: bool


class Tagger:
    """Scores and ranks the tags of a catalogue's videos.

    Construction is cheap. Call `build_indexes`, on any thread, and then use it from one thread.
    """

    def __init__(
        self,
        inputs: TaggerInputs,
        model: Model,
        options: TaggerOptions,
        index_state: IndexState | None = None,
    ) -> None:
        """`index_state` provides indexes that were built for the same catalogue and model."""
        self.inputs, self.model, self.options = inputs, model, options
        self.catalogue = inputs.catalogue
        similarity, index_keys = self.method.similarity, set[IndexKey]()
        if self.method.uses_blend:
            spaces = {space for signal in SIGNALS for space in signal.search_spaces}
            index_keys = {
                (space, role) for space in spaces for role in (Role.TAGGED, Role.REVIEWED)
            }
            index_keys |= {("cosine", role) for role in Role}
        elif similarity == "cosine" or similarity == "psvs":
            index_keys = {(similarity, role) for role in Role}
            index_keys |= {("cosine", role) for role in Role}
        self.indexes = Indexes(self.catalogue, model.idf, model.psvs, index_keys, index_state)
        self.neighbours = Neighbours(
            similarity, self.catalogue, inputs.graph, self.indexes, inputs.stored_rows
        )
        self._calibrator: VerdictCalibrator | None = None

    @property
    def method(self) -> Method:
        return METHODS[self.options.method]

    def build_indexes(self) -> Tagger:
        self.indexes.build()
        return self

    def build_batch(
        self, slots: Slots, known_tags: Matrix | None = None, blend: Blend | None = None
    ) -> Batch:
        """Build a batch in which all of the videos' own tags but `known_tags` are masked."""
        # Other methods ignore the model's blend, which may have been fitted with another encoder.
        blend = blend or (self.model.blend if self.method.uses_blend else Blend())
        if known_tags is None:
            known_tags = sparse.build_empty_matrix(len(slots), len(self.catalogue.vocabulary))
        sources = self.catalogue, self.inputs.graph, self.indexes, self.neighbours
        return Batch(slots, *sources, blend.sample, blend.learnt, known_tags)

    def build_signals(self, slots: Slots, known_tags: Matrix | None = None) -> SignalSet:
        return SignalSet(self.build_batch(slots, known_tags))

    def build_masked_signals(self, slots: Slots) -> SignalSet:
        """Build signals as in training: with all tags masked, and without reviewed neighbours."""
        return SignalSet(replace(self.build_batch(slots), include_reviewed=False))

    def find_related_videos(self, slots: Slots, limit: int) -> Matrix:
        """Return videos × slots: the most similar visible videos, best first, scored in [0, 1]."""
        return find_related_videos(self.build_batch(slots), limit)

    def build_empty_candidates(self) -> Candidates:
        """Return the candidates of an empty batch, which describe the current features."""
        signals = SignalSet(self.build_batch(np.zeros(0, np.int32), blend=Blend()))
        return signals.build_candidates(signals.batch.known_tags)

    def is_model_compatible(self) -> bool:
        """Return False if the blend was fitted for other features. `learn` will then replace it."""
        feature_names = set(self.model.blend.names)
        if not (self.method.uses_blend and feature_names):
            return True
        return feature_names == set(self.build_empty_candidates().feature_names)

    def find_text_neighbours(self, slots: Slots) -> list[Matrix]:
        """Return videos × slots per role: the text neighbours that these videos' tags affect."""
        if not self.method.uses_blend:
            return []
        return [self.indexes.search(("cosine", role), slots) for role in Role]

    def compute_voter_weights(self, slots: Slots) -> Matrix:
        """Return videos × slots: each voter's weight under WN or TP. A row sums to at most 1."""
        direct = weights = self.neighbours.load_voters(slots)
        if self.method.uses_propagation:
            load_rows, catalogue = self.neighbours.load_nearest, self.catalogue
            weights = compute_propagation_weights(
                slots, load_rows, catalogue.keys, self.options.damping
            )
            weights = sparse.filter_entries(weights, catalogue.has_trusted_tags(weights.indices))
            weights = sparse.drop_self_entries(weights, slots)
            direct = load_rows(slots)
        # If the direct neighbours' similarities sum to less than 1, that sum caps the scores.
        strength = np.clip(sparse.sum_rows(direct), 1e-9, 1)
        return sparse.divide_rows(weights, sparse.sum_rows(weights) / strength)

    def map_batches[Result](
        self, function: Callable[[Slots], Result], slots: Slots
    ) -> list[Result]:
        """Call `function` on each batch of `slots`, in parallel. It must not mutate the tagger."""
        batches = np.array_split(slots, -(-len(slots) // TAGGING_BATCH_SIZE)) if len(slots) else []
        if len(batches) > 1:
            # Indexes and embeddings are updated lazily on first use, which is not thread-safe.
            self._rank_batch(slots[:1])
        return parallel_map(function, batches)

    def rank_tags(self, slots: Slots) -> list[Ranking]:
        """Return the tags and search terms to publish for each video."""
        return list(chain.from_iterable(self.map_batches(self._rank_batch, slots)))

    def _rank_batch(self, slots: Slots) -> list[Ranking]:
        catalogue, blocklist = self.catalogue, self.inputs.blocks
        batch = self.build_batch(slots, catalogue.build_known_tag_matrix(slots))
        scores, new_tags = self._score_batch(batch)
        values, calibrated = scores
        pair_slots = slots[offsets_to_row_indices(values.indptr)]
        corrected = self.apply_verdict_corrections(
            values.data, values.indices, calibrated, pair_slots
        )
        scores = Scores(sparse.with_values(values, corrected), calibrated)
        new_tags, count_groups = self._correct_new_tags(slots, new_tags), batch.sample.count_groups
        selections = select_tags(
            catalogue, slots, scores, blocklist.tags, self.options, count_groups, new_tags
        )
        rankings = []
        for selection, queries in zip(selections, filter_informative_queries(batch), strict=True):
            tags, runners_up, withheld, _ = selection
            allowed = [query for query in queries if not blocklist.is_term_blocked(query.text)]
            withheld |= len(allowed) < len(queries)
            rankings.append(Ranking(tags, runners_up, select_search_terms(allowed), withheld))
        return rankings

    def find_redundant_tags(self, slots: Slots, scores: Scores) -> list[set[int]]:
        """Return the tags of each video that repeat the words of its other tags."""
        blocked, count_groups = self.inputs.blocks.tags, self.model.blend.sample.count_groups
        selections = select_tags(self.catalogue, slots, scores, blocked, self.options, count_groups)
        return [selection.redundant for selection in selections]

    def compute_masked_scores(self, slots: Slots) -> Scores:
        """Return out-of-fold scores for these videos with all their own tags masked."""
        if not self.method.uses_blend:
            return self._compute_vote_scores(slots)
        signals = self.build_masked_signals(slots)
        folds = assign_folds(signals.batch.groups)
        return self.model.blend.score_tags(signals, signals.batch.known_tags, folds)[0]

    def compute_uncorrected_scores(self, slots: Slots, add_new_tags: bool = False) -> Scores:
        """Return the scores that `rank_tags` uses, before `apply_verdict_corrections`.

        A new tag is included if it is in the vocabulary. `add_new_tags` adds it there.
        """
        known_tags = self.catalogue.build_known_tag_matrix(slots)
        scores, new_tags = self._score_batch(self.build_batch(slots, known_tags))
        vocabulary = self.catalogue.vocabulary
        new_tags = [
            tag for tag in new_tags if add_new_tags or vocabulary.find(tag.spelling) is not None
        ]
        return scores.merge_new_tags(
            new_tags, [vocabulary.register(tag.spelling) for tag in new_tags]
        )

    def get_verdict_calibrator(self) -> VerdictCalibrator:
        """Return the cached calibrator, refitted if the model or the verdicts have changed."""
        if not (self._calibrator and self._calibrator.is_current(self.model)):
            self._calibrator = VerdictCalibrator(self.catalogue, self.model)
        return self._calibrator

    def apply_verdict_corrections(
        self, scores: Array, tags: Array, calibrated: Array, slots: Slots
    ) -> Array:
        """Return the pairs' scores corrected by verdicts. Only the blend's scores are changed."""
        if not self.method.uses_blend:
            return scores
        return self.get_verdict_calibrator()(scores, tags, calibrated, slots)

    def _score_batch(self, batch: Batch) -> tuple[Scores, list[NewTag]]:
        """Return the scores of the tags that some video has, and the new tags that none has."""
        if not self.method.uses_blend:
            return self._compute_vote_scores(batch.slots), []
        catalogue, vocabulary, options = self.catalogue, self.catalogue.vocabulary, self.options
        given_tags = catalogue.build_tag_matrix(batch.slots, catalogue.given)
        scores, phrases = self.model.blend.score_tags(SignalSet(batch), given_tags)
        existing, existing_ids, new_tags = [], [], []
        for phrase in phrases:
            if phrase.query and self.inputs.blocks.is_term_blocked(phrase.query):
                continue
            tag, slot = vocabulary.find(phrase.spelling), int(batch.slots[phrase.row])
            if tag is not None and (
                vocabulary.video_counts[tag]
                or tag in vocabulary.concepts
                or tag
                in (*catalogue.given[slot], *catalogue.rejected[slot], *catalogue.accepted[slot])
            ):
                existing.append(phrase)
                existing_ids.append(tag)
            elif options.new_tags and not options.only_concepts:
                new_tags.append(phrase)
        return scores.merge_new_tags(existing, existing_ids), new_tags

    def _correct_new_tags(self, slots: Slots, new_tags: list[NewTag]) -> list[NewTag]:
        if not new_tags:
            return []
        vocabulary, scores = self.catalogue.vocabulary, np.array([tag.score for tag in new_tags])
        tags = vocabulary.find_by_keys(
            np.array([vocabulary.compute_key(tag.spelling) for tag in new_tags])
        )
        pair_slots, calibrated = slots[[tag.row for tag in new_tags]], np.ones(len(tags), bool)
        scores = self.apply_verdict_corrections(scores, tags, calibrated, pair_slots)
        return [
            tag._replace(score=score) for tag, score in zip(new_tags, scores.tolist(), strict=True)
        ]

    def _compute_vote_scores(self, slots: Slots) -> Scores:
        weights = self.compute_voter_weights(slots)
        votes = compute_neighbour_votes(weights, self.catalogue.build_tag_matrix)
        return Scores(votes, np.zeros(votes.nnz, bool))

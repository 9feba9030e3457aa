"""The default method: a model over all signals' features, trained on the catalogue's own tags."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from coclick.arrays import sparse
from coclick.arrays.sparse import Matrix
from coclick.arrays.types import Array
from coclick.signals.protocol import SignalParameters
from coclick.signals.sample import TrainingSample
from coclick.tagging.candidates import Candidates, SignalSet
from coclick.tagging.new_tags import NewTag, select_new_tags
from coclick.tagging.scoring.confidence import Calibration, ConfidenceModel, scale_odds
from coclick.tagging.scoring.judged_pairs import JudgedPairScores
from coclick.tagging.scoring.network import Network
from coclick.tagging.scoring.pair_logits import PairFeatures, PairLogits, predict_pair_logits
from coclick.tagging.scoring.tag_biases import TagBiases
from coclick.tagging.selection import BLEND_THRESHOLD, Scores

# Fallback scores are rescaled so that this `support` is at the default threshold.
_SUFFICIENT_SUPPORT = 0.2
_SUPPORT_ODDS_RATIO = BLEND_THRESHOLD / (1 - BLEND_THRESHOLD) * (1 / _SUFFICIENT_SUPPORT - 1)


@dataclass(frozen=True)
class PhraseModel:
    """Predicts whether a video lists a phrase that no video outside its group has as a tag."""

    network: Network
    calibration: Calibration

    def __call__(self, features: Array) -> Array:
        return self.calibration(self.network.predict_logits(features))


@dataclass(frozen=True)
class BlendWeights:
    network: Network
    tag_biases: TagBiases
    confidence: ConfidenceModel
    # A tag on fewer other videos than this is outside the training range, and so is uncalibrated.
    min_video_count: int
    # None if the vocabulary is closed.
    phrase_model: PhraseModel | None


@dataclass(frozen=True)
class Blend:
    # The feature names, in the network's input order. Empty if the signals are not fitted.
    names: tuple[str, ...] = ()
    sample: TrainingSample = field(default_factory=TrainingSample)
    # Each signal's parameters, by its name.
    learnt: Mapping[str, SignalParameters] = field(default_factory=dict)
    # None while there are too few tagged videos to fit them.
    weights: BlendWeights | None = None
    expectations: JudgedPairScores = field(default_factory=JudgedPairScores)

    def score_tags(
        self, signals: SignalSet, given_tags: Matrix, folds: Array | None = None
    ) -> tuple[Scores, list[NewTag]]:
        """Return each candidate's confidence, or its fallback score, and the new tags.

        If `folds` gives each video's fold, the predictions are out-of-fold and omit new tags.
        """
        candidates = signals.build_candidates(given_tags)
        pairs, scores = candidates.pairs, scale_odds(candidates.support, _SUPPORT_ODDS_RATIO)
        calibrated, new_tags = np.zeros(len(pairs), bool), []
        if weights := self.weights:
            calibrated = pairs.other_video_counts >= weights.min_video_count
            mask = (pairs.other_video_counts > 0) | candidates.is_known
            logits = self._predict_logits(weights, candidates, mask, folds)
            base_rates = self.sample.compute_base_rates(pairs.tag_keys[mask])
            channel_weights = self.sample.get_channel_weights(signals.batch.groups)
            confidence = weights.confidence(logits, base_rates, channel_weights)
            # A rare tag's score is capped at its confidence, unless it is known or a concept.
            ceilings = np.where((candidates.is_known | pairs.is_concept)[mask], 1, confidence)
            scores[mask] = np.where(
                calibrated[mask], confidence, np.minimum(scores[mask], ceilings)
            )
            if weights.phrase_model and folds is None and (phrases := signals.find_novel_phrases()):
                ratios = weights.confidence.compute_odds_ratios(logits, pairs.matrix.shape[0])
                p_listed = weights.phrase_model(phrases.features)
                p_relevant = scale_odds(p_listed, ratios[phrases.table.rows[phrases.indices]])
                new_tags = select_new_tags(phrases, p_relevant)
        return Scores(sparse.with_values(pairs.matrix, scores), calibrated), new_tags

    def _predict_logits(
        self, weights: BlendWeights, candidates: Candidates, mask: Array, folds: Array | None
    ) -> PairLogits:
        """Return the logits, including tag biases, of the candidates that `mask` selects."""
        pairs, columns = candidates.pairs, list(map(candidates.feature_names.index, self.names))
        features = PairFeatures(
            pairs.rows[mask],
            candidates.features[mask][:, columns],
            candidates.is_known[mask],
            candidates.is_grouped[mask],
            candidates.is_outside_candidate[mask],
        )
        return predict_pair_logits(
            weights.network,
            features,
            candidates.uses_known_tags[columns],
            candidates.uses_channel[columns],
            weights.tag_biases(pairs.tag_keys[mask], candidates.is_direct[mask]),
            None if folds is None else folds[features.videos],
        )

from copy import copy

import pytest

from coclick.catalogue.video_tags import CatalogueEntry
from coclick.events.identity import hash_video_id
from coclick.events.records import Verdict
from coclick.review.queue import ReviewQueue
from coclick.tagging.tagger import Tagger, TaggerOptions
from tests.support.taggers import build_trained_tagger, run_to_completion


class VerdictHarness:
    """A tagger with a fitted blend, whose catalogue receives verdicts directly."""

    def __init__(self, tagger, sample):
        self.tagger, self.catalogue = copy(tagger), tagger.catalogue
        self._videos, self._verdicts = {video.video: video for video in sample.videos}, {}

    def add_verdicts(self, verdict, pairs, **fields):
        """`pairs` are any objects with `video` and `tag` attributes."""
        for pair in pairs:
            event = Verdict(pair.video, pair.tag, verdict, **fields)
            self._verdicts.setdefault(pair.video, []).append(event)
            self.update_video(self._videos[pair.video])

    def update_video(self, video):
        verdicts = self._verdicts.setdefault(video.video, [])
        self.catalogue.update([CatalogueEntry(hash_video_id(video.video), video, (), verdicts)])

    def compute_scores(self):
        """Return the score of every addable tag by `(video id, spelling)`."""
        options = TaggerOptions(min_score=0.01)
        tagger = Tagger(self.tagger.inputs, self.tagger.model, options).build_indexes()
        slots = self.catalogue.get_visible_slots()
        return {
            (self.catalogue.ids[slot], tag.tag): tag.score
            for slot, ranking in zip(slots, tagger.rank_tags(slots), strict=True)
            for tag in ranking.tags
            if not (tag.given or tag.accepted)
        }

    def build_queue(self):
        run_to_completion((queue := ReviewQueue(seed=1)).refresh_pool(self.tagger))
        return queue

    def clear_verdicts(self):
        for video in self._verdicts:
            self._verdicts[video] = []
            self.update_video(self._videos[video])


@pytest.fixture(scope="session")
def _trained_tagger(sample):
    return build_trained_tagger(sample.videos, sample.clicks)


@pytest.fixture
def harness(_trained_tagger, sample):
    yield (verdict_harness := VerdictHarness(_trained_tagger, sample))
    verdict_harness.clear_verdicts()

"""Tag real data sets with held-out tags, for the quality tests and the quality benchmark."""

from collections import Counter
from dataclasses import replace
from random import Random
from statistics import fmean

import msgspec
import numpy as np

from coclick.evaluation.metrics import RankedPrediction
from coclick.similarity.psvs import Psvs
from coclick.tagging.tagger import TAGGING_BATCH_SIZE, Tagger, TaggerOptions
from coclick_workers.cli.taggers import load_tagger
from coclick_workers.config.settings import Settings
from tests.support.data import get_added_tags, read_jsonl, require_shared_path, write_jsonl

DATASETS = ("movies", "papers", "sports", "talks", "rulings")
# These are almost fully labelled, so an added tag that was not held out is probably wrong.
AUDITED_DATASETS = ("sports", "talks", "rulings")


class TrainedTagger:
    """Trains once on the files, then tags with any `TaggerOptions`."""

    def __init__(self, videos, clicks, **settings):
        self._tagger = load_tagger(Settings(**settings), (videos,), (clicks,) if clicks else (), ())
        self.canonicalize_tag = self._tagger.catalogue.vocabulary.canonicalize

    def compute_results(self, videos=None, untrained=False, **options):
        inputs, model = self._tagger.inputs, self._tagger.model
        if untrained:
            model = replace(model, psvs=Psvs.untrained(Settings().dimensions))
        tagger = Tagger(inputs, model, TaggerOptions(**options)).build_indexes()
        ids = list(inputs.catalogue.ids)
        slots, results = np.flatnonzero(np.isin(ids, videos or ids)), {}
        for batch in np.array_split(slots, len(slots) // TAGGING_BATCH_SIZE + 1):
            for slot, ranking in zip(batch, tagger.rank_tags(batch), strict=True):
                results[ids[slot]] = {"video": ids[slot], "tags": msgspec.to_builtins(ranking.tags)}
        return results


def evaluate_with_few_tags(name, tagged_count, directory):
    """Return `(ndcg_at_10, added_count, precision)` on the videos whose tags are held out.

    Only `tagged_count` videos keep their tags. If it is 0, all tags are supplied as concepts.
    `added_count` and `precision` use the default settings.
    """
    videos = read_jsonl(require_shared_path("data", name, "videos.jsonl.gz"))
    truth = {video["video"]: video["tags"] for video in videos if video["tags"]}
    tags = Counter(tag for video_tags in truth.values() for tag in video_tags)
    (directory / "concepts.txt").write_text("\n".join(tags))
    for tagged_video in Random(1).sample(sorted(truth), tagged_count):
        del truth[tagged_video]
    videos = [video | {"tags": []} if video["video"] in truth else video for video in videos]
    tagger = TrainedTagger(
        write_jsonl(directory / "few.jsonl", videos),
        require_shared_path("data", name, "clicks.jsonl.gz"),
        concepts=None if tagged_count else directory / "concepts.txt",
    )

    def iter_hits(**options):
        for video, result in tagger.compute_results(list(truth), **options).items():
            relevant_tags = set(map(tagger.canonicalize_tag, truth[video]))
            yield (
                [tagger.canonicalize_tag(tag) in relevant_tags for tag in get_added_tags(result)],
                len(relevant_tags),
            )

    published_hits = [hit for hits, _ in iter_hits() for hit in hits]
    ndcg = fmean(
        RankedPrediction([], hits, relevant_count).compute_ndcg()
        for hits, relevant_count in iter_hits(min_score=0)
    )
    return ndcg, len(published_hits), fmean(published_hits)

"""Build taggers and results from small synthetic inputs with the embedded pipeline."""

import numpy as np

from coclick.arrays import sparse
from coclick.events.identity import hash_video_id
from coclick.events.records import Click
from coclick.tagging.model import Model
from coclick.tagging.tagger import Tagger, TaggerOptions
from coclick_workers.config.settings import Settings
from coclick_workers.embedded import EmbeddedPipeline
from coclick_workers.runtime.state.live_tagger import LiveTagger


def build_pipeline(videos, clicks, **settings):
    pipeline = EmbeddedPipeline(Settings(**{"dimensions": 16} | settings))
    pipeline.ingest_events(videos, clicks)
    return pipeline


def compute_results(videos, clicks, **settings):
    pipeline = build_pipeline(videos, clicks, **settings)
    pipeline.train_and_retag()
    return {result.video: result for result in pipeline.export_results()}


def _load_live_tagger(pipeline):
    live_tagger = LiveTagger(pipeline.settings, pipeline.store, use_stored_rows=False)
    live_tagger.catch_up()
    return live_tagger


def build_tagger_inputs(videos, clicks, **settings):
    return _load_live_tagger(build_pipeline(videos, clicks, **settings)).inputs


def build_trained_tagger(videos, clicks, **settings):
    pipeline = build_pipeline(videos, clicks, **settings)
    pipeline.train_model()
    return _load_live_tagger(pipeline).tagger


def build_untrained_tagger(inputs, **options):
    return Tagger(inputs, Model.untrained(16), TaggerOptions(**options)).build_indexes()


def find_slots(catalogue, videos):
    return catalogue.slots.find([hash_video_id(video) for video in videos])


def make_session_clicks(*video_groups):
    """Return clicks that form one session per group of video ids."""
    return [
        Click(video, session=f"s{n}") for n, videos in enumerate(video_groups) for video in videos
    ]


def make_query_clicks(query, video, user_count=3):
    """Return one click on `video` for `query` from each of `user_count` users."""
    return [Click(video, query, user=f"u{n}") for n in range(user_count)]


def dense_to_sparse(dense):
    """Convert a dense 2-D array to the library's sparse matrix."""
    dense = np.asarray(dense)
    offsets = np.append(0, np.count_nonzero(dense, axis=1).cumsum())
    return sparse.build_matrix(offsets, dense.nonzero()[1], dense[dense != 0], dense.shape[1])


def get_scores_by_tag(tags):
    return {tag.tag: tag.score for tag in tags}


def get_added_tag_names(result):
    return [tag.tag for tag in result.tags if not tag.given]


def run_to_completion(generator):
    """Exhaust `generator` and return its return value."""
    try:
        while True:
            next(generator)
    except StopIteration as stop:
        return stop.value

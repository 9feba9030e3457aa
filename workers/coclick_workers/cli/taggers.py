"""Load a tagger from input files or, if none are given, from a deployment's Redis."""

from typing import TYPE_CHECKING

from coclick.errors import CoclickError
from coclick_workers.cli.file_options import Paths
from coclick_workers.cli.options import get_explicit_settings
from coclick_workers.cli.tag import build_in_memory_pipeline
from coclick_workers.config.settings import Settings

if TYPE_CHECKING:
    from coclick.tagging.tagger import Tagger
    from coclick_workers.runtime.state.live_tagger import LiveTagger


def build_live_tagger(
    settings: Settings, videos: Paths, clicks: Paths, verdicts: Paths, train: bool = True
) -> LiveTagger:
    """Return a `LiveTagger` on which the caller must still call `catch_up`.

    It recomputes neighbour rows, because the stored rows may come from another --method.
    `train` applies only to input files.
    """
    from coclick_workers.runtime.connections import open_store
    from coclick_workers.runtime.deployment import load_recorded_settings
    from coclick_workers.runtime.state.live_tagger import LiveTagger

    if videos or clicks or verdicts:
        pipeline = build_in_memory_pipeline(settings, videos, clicks, verdicts)
        if train:
            pipeline.train_model()
        return LiveTagger(pipeline.settings, pipeline.store, use_stored_rows=False)
    store = open_store(settings)
    return LiveTagger(
        load_recorded_settings(settings, store, get_explicit_settings()),
        store,
        use_stored_rows=False,
    )


def load_tagger(settings: Settings, videos: Paths, clicks: Paths, verdicts: Paths) -> Tagger:
    if not (tagger := build_live_tagger(settings, videos, clicks, verdicts).catch_up()):
        raise CoclickError("there is no model yet: check that `coclick learn` is running")
    return tagger

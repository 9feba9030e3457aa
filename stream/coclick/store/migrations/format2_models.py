"""Removal of what format 2's models derived from the keys of users and sessions."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import batched

import numpy as np
from msgspec.structs import replace

from coclick.arrays.types import Array
from coclick.events.text import Analyzer
from coclick.similarity.psvs import PROJECTION_ROWS
from coclick.store.primitives import Store
from coclick.store.tables import edges, layout, models
from coclick.store.tables.manifests import Manifest, ModelRegistry
from coclick.store.tables.models import ModelSupersededError

_QUERY_BATCH_SIZE = 10_000


def clear_visitor_keys(store: Store) -> Iterator[None]:
    """Rewrite each older model, keeping its id, idf and PSVS weights for words.

    The blend is dropped whole: it lists contexts in `signals/audience`, and `learn` must refit it
    for this release's features in any case.
    """
    word_mask = None
    while manifest := next((m for m in ModelRegistry.read(store).manifests if m.format < 3), None):
        if word_mask is None:
            word_mask = np.zeros(PROJECTION_ROWS, bool)
            yield from _mark_query_words(store, word_mask)
        # A conflict means that another worker has made progress.
        with suppress(ModelSupersededError):
            _rewrite_model(store, manifest, word_mask)
        yield
    models.discard_draft(store, older_than_format=3)


def _mark_query_words(store: Store, word_mask: Array) -> Iterator[None]:
    """Mark the rows of U that a stored query's words use. The others came from contexts' keys."""
    stored = layout.read_layout(store)
    analyzer = Analyzer(stored.language if stored else "none")
    for queries in batched(edges.scan_queries(store), _QUERY_BATCH_SIZE, strict=False):
        stems = np.array([stem for _, text in queries for stem in analyzer.stems(text)], np.int64)
        word_mask[stems % PROJECTION_ROWS] = True
        yield


def _rewrite_model(store: Store, manifest: Manifest, word_mask: Array) -> None:
    latest = models.read_manifest(store)
    try:
        arrays = models.read_part(store, manifest, "tagging")
        parts = {"tagging": {p: a for p, a in arrays.items() if p.startswith(("idf.", "l."))}}
        if manifest == latest:
            arrays = models.read_part(store, manifest, "queries")
            mask = word_mask[arrays["u.rows"]]
            parts["queries"] = {path: array[mask] for path, array in arrays.items()}
    except ModelSupersededError:
        # The model is corrupt, unless another worker has just replaced it.
        models.delete_model(store, manifest)
        return
    models.replace_parts(store, manifest, replace(manifest, features="", format=3), parts, latest)

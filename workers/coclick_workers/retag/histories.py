"""Restoration of the suggestion histories that the store lost in a rollback.

A video's history lists the tags that coclick has suggested for it, which distinguishes written-back
tags from editors' tags. Each record on the tags topic carries a backup in a header.
"""

from collections.abc import Sequence

from coclick.arrays.types import Keys
from coclick.store.primitives import Store, fetch_values
from coclick.store.tables import suggestions


def restore_histories(store: Store, keys: Keys, backups: Sequence[bytes]) -> list[bytes] | None:
    """Merge `backups` into the stored histories of `keys`.

    Return the histories, or None if any changed, in which case the catalogue replica is stale.
    """
    histories, restored = fetch_values(store, suggestions.TABLE, keys), {}
    for key, stored, backup in zip(keys.tolist(), histories, backups, strict=True):
        if (merged := suggestions.merge_histories(stored, backup)) != stored:
            restored[key] = merged
    # The change feed entry makes every catalogue replica reclassify these videos' tags.
    suggestions.write_histories(store, restored, emit_change=True)
    return None if restored else histories

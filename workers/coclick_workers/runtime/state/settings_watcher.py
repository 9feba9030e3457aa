"""Detection of a change in the tagging settings that `retag` records."""

import threading
import time
from contextlib import suppress

from coclick.errors import UnavailableError
from coclick.store.primitives import Store
from coclick.store.tables import layout

# During a rolling update, old and new replicas overwrite each other's settings every few seconds.
_POLL_SECONDS, _STABLE_POLL_COUNT = 0.5, 10


def watch_tagging_settings(store: Store, revision: bytes) -> threading.Event:
    """Return an event that is set once the store steadily has another revision than `revision`."""
    changed = threading.Event()

    def poll_revision() -> None:
        poll_count = 0
        while poll_count < _STABLE_POLL_COUNT:
            time.sleep(_POLL_SECONDS)
            with suppress(UnavailableError):
                is_changed = layout.read_tagging_revision(store) not in (revision, b"")
                poll_count = poll_count + 1 if is_changed else 0
        changed.set()

    threading.Thread(target=poll_revision, daemon=True).start()
    return changed

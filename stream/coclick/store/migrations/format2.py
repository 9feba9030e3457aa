"""Migration of the state that release 0.2.0 wrote, from format 2 to format 3.

Format 3 keeps format 2's Redis keys, except the progress table's, so the steps work in place. They
run after the old workers are fenced and before the offsets are restored, so nothing is counted or
published meanwhile. State in format 1 is converted to format 2 first.
"""

from collections.abc import Callable, Iterator

from coclick.store.migrations import format2_models
from coclick.store.primitives import Store

# A step yields between chunks of work. Any number of workers may run it concurrently, any may be
# killed, and it runs again if one shard is restored from an older backup. So it must leave values
# that are already in format 3 unchanged, and write under a `Precondition` on what it read.
_STEPS: list[Callable[[Store], Iterator[None]]] = [format2_models.clear_visitor_keys]


def convert_tables(store: Store) -> Iterator[None]:
    for step in _STEPS:
        yield from step(store)

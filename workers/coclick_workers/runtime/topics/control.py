"""The control topic: state that cannot be recomputed from the input if Redis loses it.

It holds operators' rules, and values that the first worker sets for all, such as the
generated hash key and the deployment's start time.
"""

from collections.abc import Iterable, Mapping

import msgspec

from coclick.messaging.messages import encode_message
from coclick.messaging.protocol import Log, read_to_end
from coclick.store.primitives import Store
from coclick.store.tables.progress import ShardOffsets
from coclick.store.tables.rules import Rule, RuleKind, Rules
from coclick_workers.config.topics import build_permanent_message
from coclick_workers.runtime.topics.dead_letters import DeadLetterQueue


class _SharedValue(msgspec.Struct, tag="fact", omit_defaults=True):
    name: str
    value: str
    replaces: bool = False


_decode_entry = msgspec.msgpack.Decoder(Rule | _SharedValue).decode


class ControlTopic:
    """An in-memory view of the control topic, updated incrementally."""

    def __init__(self, log: Log, store: Store, topic: str, dead_letters: DeadLetterQueue) -> None:
        self._log, self._store, self._partition = log, store, (topic, 0)
        self._dead_letters = dead_letters
        self._offset = 0
        self._values: dict[str, str] = {}
        self.rules = Rules()

    def _read_new_entries(self) -> None:
        for batch in read_to_end(self._log, {self._partition: self._offset}):
            entries = [
                entry for _, entry in self._dead_letters.decode_records(batch, _decode_entry)
            ]
            self.rules.update(entry for entry in entries if isinstance(entry, Rule))
            for entry in entries:
                if isinstance(entry, _SharedValue) and (
                    entry.replaces or entry.name not in self._values
                ):
                    self._values[entry.name] = entry.value
            self._offset = batch.end

    def _append_entries(self, entries: Iterable[Rule | _SharedValue]) -> None:
        self._log.send(
            [
                build_permanent_message(self._partition[0], encode_message(entry))
                for entry in entries
            ]
        )
        self._read_new_entries()

    def get_or_set_value(self, name: str, default: str) -> str:
        """Return the value under `name`, writing `default` if there is none."""
        if name not in self._values:
            self._read_new_entries()
        if name not in self._values:
            self._append_entries([_SharedValue(name, default)])
        return self._values[name]

    def replace_value(self, name: str, value: str) -> None:
        self._append_entries([_SharedValue(name, value, replaces=True)])

    def read_values(self) -> Mapping[str, str]:
        self._read_new_entries()
        return self._values

    def sync_rules(self) -> None:
        """Read new rules from the topic, and write them to the store if its revision differs."""
        self._read_new_entries()
        if ShardOffsets(self._store).get_rules_revisions() != {self.rules.revision}:
            self.rules.sync_to_store(self._store)

    def append_rules(
        self, targets: Iterable[tuple[RuleKind, str | int]], active: bool = True
    ) -> None:
        """Activate or deactivate a rule for each `(kind, subject)`, in the topic and the store."""
        self.sync_rules()
        self._append_entries(
            [self.rules.create_revision(kind, subject, active) for kind, subject in targets]
        )
        self.sync_rules()

"""Operators' rules: blocked tags and search terms, erasures, and the pinned model."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from coclick.catalogue.blocklist import Blocklist
from coclick.events.identity import hash_query_variants
from coclick.store.primitives import (
    SHARD_COUNT,
    VERSION_BYTES,
    SetIfGreater,
    SetIfNewer,
    Store,
    encode_int,
    encode_version,
    scan_pages,
)
from coclick.store.tables import progress

_TABLE = "rules"
RuleKind = Literal["tag", "term", "context", "visitor", "variants", "pin"]


class Rule(msgspec.Struct, frozen=True, tag="rule"):
    kind: RuleKind
    # A tag, a pattern, a model's id, or the hash of what is erased.
    subject: str | int
    active: bool
    # Incremented by each change to this subject. The highest revision is effective.
    revision: int

    def __post_init__(self) -> None:
        is_text = self.kind in ("tag", "term", "pin")
        if isinstance(self.subject, str) != is_text or not 0 < self.revision < 2**40:
            raise ValueError(
                f"subject must be {'str' if is_text else 'int'} and revision in (0, 2**40):"
                f" got {type(self.subject).__name__} and {self.revision}"
            )


class Rules:
    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self._latest: dict[tuple[RuleKind, str | int], Rule] = {}
        self.update(rules)

    @classmethod
    def load(cls, store: Store) -> Rules:
        values = (value for page in scan_pages(store, 0, _TABLE) for value in page.values())
        return cls(msgspec.msgpack.decode(value[VERSION_BYTES:], type=Rule) for value in values)

    def update(self, rules: Iterable[Rule]) -> None:
        for rule in sorted([*self._latest.values(), *rules], key=_encode_rule_version):
            self._latest[rule.kind, rule.subject] = rule
        # Increases with every change, whatever the order in which the rules are read.
        self.revision = sum(rule.revision for rule in self._latest.values())
        self.erased_contexts = {int(subject) for subject in self._get_active_subjects("context")}
        self.erased_visitors = {int(subject) for subject in self._get_active_subjects("visitor")}
        # Each hash covers all spellings of a query that differ only in spacing and punctuation.
        self.erased_variants = {int(subject) for subject in self._get_active_subjects("variants")}
        erased = self.erased_contexts, self.erased_visitors, self.erased_variants
        self.erasure_count = sum(map(len, erased))
        tags, terms = (
            map(str, self._get_active_subjects("tag")),
            map(str, self._get_active_subjects("term")),
        )
        self.blocks = Blocklist(tags, terms, self.erased_contexts, self.erased_variants)
        # There are two only while one replaces the other.
        self.pins = set(map(str, self._get_active_subjects("pin")))
        self.pinned = max(self.pins, default=None)

    def is_erased(self, context: int, text: str) -> bool:
        if context in self.erased_contexts:
            return True
        return (
            bool(text and self.erased_variants)
            and hash_query_variants(text) in self.erased_variants
        )

    def create_revision(self, kind: RuleKind, subject: str | int, active: bool) -> Rule:
        earlier = self._latest.get((kind, subject))
        return Rule(kind, subject, active, earlier.revision + 1 if earlier else 1)

    def sync_to_store(self, store: Store) -> None:
        """Merge these rules with the store's, both ways, and write the revision to every shard."""
        fields = [msgspec.msgpack.encode(subject) for subject in self._latest]
        values = [
            _encode_rule_version(rule) + msgspec.msgpack.encode(rule)
            for rule in self._latest.values()
        ]
        store.apply([(0, [SetIfNewer(_TABLE, fields, values)])])
        self.update(Rules.load(store)._latest.values())
        operation = SetIfGreater(
            progress.TABLE, [progress.RULES_REVISION_FIELD], [encode_int(self.revision)]
        )
        store.apply([(shard, [operation]) for shard in range(SHARD_COUNT)])

    def _get_active_subjects(self, kind: RuleKind) -> list[str | int]:
        return [rule.subject for rule in self._latest.values() if rule.kind == kind and rule.active]


def _encode_rule_version(rule: Rule) -> bytes:
    return encode_version(rule.revision, rule.active)

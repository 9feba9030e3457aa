"""Failpoints, patched into the workers by the fault suite. The product has no hooks for them.

A worker watches the file named by FAILPOINT_FILE. Once that holds "SIGNAL name", the worker sends
itself the signal when it next reaches that failpoint. With NO_OFFSET_CHECK set, Redis applies every
batch.
"""

import os
import signal
from contextlib import suppress
from pathlib import Path

from coclick.messaging.kafka import consumer
from coclick.messaging.kafka.consumer import KafkaLogConsumer
from coclick.messaging.kafka.log import KafkaLog
from coclick.store.backends.redis import RedisStore
from coclick.store.primitives import Precondition
from coclick_workers.runtime import loop


def get_failpoint_path():
    return Path(os.environ["FAILPOINT_FILE"])


def hit_failpoint(failpoint):
    with suppress(FileNotFoundError):
        signal_name, _, armed_failpoint = get_failpoint_path().read_text().partition(" ")
        if armed_failpoint == failpoint:
            get_failpoint_path().unlink()
            os.kill(os.getpid(), signal.Signals[signal_name])


def add_failpoints(owner, method, describe):
    """Give a method that takes a list three failpoints: before, halfway through, and after."""
    original = getattr(owner, method)

    def call_in_halves(self, items):
        if not (items and get_failpoint_path().exists()):
            return original(self, items)
        action, half = describe(items), len(items) // 2
        hit_failpoint(f"before {action}")
        first = original(self, items[:half])
        hit_failpoint(f"during {action}")
        second = original(self, items[half:])
        hit_failpoint(f"after {action}")
        return first + second

    setattr(owner, method, call_in_halves)


def describe_write(transactions):
    last = transactions[0][1][-1]
    if last.table == "model":
        return "swapping the model" if b"manifest" in last.fields else "writing the model"
    if last.table.startswith("old."):
        return "migrating" if last.table == "old.clicked" else "other writes"
    if last.table == "progress":
        return "marking done" if last.fields[0].startswith(b"done") else "counting"
    if isinstance(transactions[0][1][0], Precondition):
        return "counting"
    return "storing rows" if last.table.startswith("rows") else "other writes"


def describe_send(messages):
    return "publishing" if messages[0].topic.endswith(".tags") else "sending"


def install_failpoints():
    apply, commit = RedisStore.apply, KafkaLogConsumer.commit

    def apply_without_offset_check(self, transactions):
        def drop_offset_checks(operations):
            return [
                op for op in operations if type(op) is not Precondition or op.table != "progress"
            ]

        return apply(
            self, [(shard, drop_offset_checks(operations)) for shard, operations in transactions]
        )

    def commit_with_failpoint(self, offsets):
        hit_failpoint("before committing")
        return commit(self, offsets)

    if os.environ.get("NO_OFFSET_CHECK"):
        RedisStore.apply = apply_without_offset_check
    add_failpoints(RedisStore, "apply", describe_write)
    add_failpoints(KafkaLog, "send", describe_send)
    KafkaLogConsumer.commit = commit_with_failpoint
    # Poll less often, so that many idle workers fit on a small machine.
    loop._IDLE_SECONDS, consumer._FETCH_WAIT_MS = 0.7, 500

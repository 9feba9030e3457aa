"""The `Store` contract, on every backend."""

import pytest

from coclick.store.primitives import (
    SHARD_COUNT,
    Increment,
    Precondition,
    Set,
    SetIfAbsent,
    SetIfGreater,
    SetIfNewer,
    encode_version,
    scan_pages,
)

ALL_BYTES = bytes(range(256))


def read_fields(store, *fields, table="t", shard=0):
    return store.get(table, [(shard, fields)])[0]


def apply_operations(store, *operations, shard=0):
    return store.apply([(shard, operations)])[0]


def test_values_are_any_bytes_and_a_missing_one_is_empty(store):
    apply_operations(store, Set("t", [ALL_BYTES, b"gone"], [ALL_BYTES, b"1"]))
    apply_operations(store, Set("t", [b"gone"], [b""]))
    assert read_fields(store, ALL_BYTES, b"gone", b"never") == [ALL_BYTES, b"", b""]
    assert store.get_all("t") == [{ALL_BYTES: ALL_BYTES}] + [{}] * (SHARD_COUNT - 1)


def test_shards_and_tables_are_isolated(store):
    store.apply([(shard, [Set("t", [b"a"], [b"%d" % shard])]) for shard in range(SHARD_COUNT)])
    assert store.get("t", [(9, [b"a"]), (1, []), (3, [b"a"])]) == [[b"9"], [], [b"3"]]
    assert read_fields(store, b"a", table="other") == [b""]


def test_namespaces_are_isolated(create_store):
    apply_operations(create_store(), Set("t", [b"a"], [b"1"]))
    assert read_fields(create_store(), b"a") == [b""]


def test_large_integers_are_exact(store):
    large = 2**52 + 1
    for value in (large, 5):
        apply_operations(
            store,
            Increment("t", [b"sum"], [b"%d" % value]),
            SetIfGreater("t", [b"max"], [b"%d" % value]),
        )
    assert list(map(int, read_fields(store, b"sum", b"max"))) == [large + 5, large]


def test_set_if_absent_keeps_the_first_value(store):
    apply_operations(store, SetIfAbsent("t", [b"a"], [b"first"]))
    apply_operations(store, SetIfAbsent("t", [b"a", b"b"], [b"second", b"second"]))
    assert read_fields(store, b"a", b"b") == [b"first", b"second"]


@pytest.mark.parametrize("order", [1, -1])
def test_the_newest_value_wins_in_any_order(store, order):
    writes = [
        (b"kept", encode_version(1, 2**47) + b"old"),
        (b"kept", encode_version(2) + b"older"),
        (b"kept", encode_version(2, 0, 0, 1) + b"new"),
        (b"deleted", encode_version(255) + b"old"),
        (b"deleted", encode_version(256)),
    ]
    for field, value in writes[::order]:
        apply_operations(store, SetIfNewer("t", [field], [value]))
    assert read_fields(store, b"kept", b"deleted") == [writes[2][1], encode_version(256)]


def test_a_failed_precondition_aborts_its_whole_transaction_and_no_other(store):
    increment, precondition = Increment("t", [b"n"], [b"1"]), Precondition("t", [b"n"], [b""])
    apply_operations(store, increment, shard=1)
    assert store.apply([(0, [increment, precondition]), (1, [increment, precondition])]) == [
        True,
        False,
    ]
    assert store.get("t", [(0, [b"n"]), (1, [b"n"])]) == [[b"1"], [b"1"]]


def test_a_transaction_may_be_large_and_a_scan_finds_it_all(store):
    fields = [b"%d" % number for number in range(12_000)]
    assert apply_operations(
        store, Precondition("t", fields, [b""] * len(fields)), Set("t", fields, fields)
    )
    assert not apply_operations(store, Precondition("t", fields, [*fields[:-1], b"other"]))
    assert {field for page in scan_pages(store, 0, "t") for field in page} == set(fields)


def test_a_scan_skips_nothing_while_fields_are_deleted(store):
    fields = [b"%d" % number for number in range(12_000)]
    apply_operations(store, Set("t", fields, fields))
    seen = set()
    for page in scan_pages(store, 0, "t"):
        seen |= page.keys()
        apply_operations(store, Set("t", list(page), [b""] * len(page)))
    assert seen == set(fields)


def test_the_feed_has_the_emitted_fields_that_were_written(store):
    one, two, three = b"1" * 8, b"2" * 8, b"3" * 8
    assert store.read_feeds([None] * SHARD_COUNT) == [[]] * SHARD_COUNT
    apply_operations(
        store, SetIfAbsent("t", [one], [b"x"], emit_change=True), Set("t", [three], [b"quiet"])
    )
    [first] = store.read_feeds([None] * SHARD_COUNT)[0]
    apply_operations(store, SetIfAbsent("t", [one], [b"y"], emit_change=True))
    apply_operations(store, SetIfAbsent("t", [one, two], [b"y", b"y"], emit_change=True))
    entries = store.read_feeds([first[0]] + [None] * (SHARD_COUNT - 1))[0]
    assert [fields for _, fields in entries] == [one, two]
    assert store.read_feeds([None] * SHARD_COUNT)[0] == entries[-1:]


def test_a_large_change_is_emitted_completely(store):
    fields = [b"%08d" % number for number in range(2500)]
    apply_operations(store, Set("t", fields, fields, emit_change=True))
    changed_fields = b"".join(keys for _, keys in store.read_feeds([b""] * SHARD_COUNT)[0])
    assert (
        sorted(changed_fields[offset : offset + 8] for offset in range(0, len(changed_fields), 8))
        == fields
    )


def test_a_scan_finds_all_of_a_table_whose_buckets_take_several_pages(store):
    fields = [b"%d" % number for number in range(50_000)]
    apply_operations(store, Set("t", fields, fields))
    pages = list(scan_pages(store, 0, "t"))
    assert {field for page in pages for field in page} == set(fields)
    assert max(map(len, pages)) <= 5000

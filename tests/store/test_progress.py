from coclick.store.tables import counts
from coclick.store.tables.progress import ShardOffsets

PARTITION = "clicks", 0


def prepare_batch(store, end):
    writes = ShardOffsets(store).begin_batch({PARTITION: end})
    counts.increment_total(writes, 3, "clicks", 1)
    return writes


def test_a_repeated_call_counts_once(store):
    writes = prepare_batch(store, 10)
    assert [writes.apply(store), writes.apply(store)] == [True, False]
    assert counts.read_totals(store).clicks == 1


def test_a_batch_prepared_before_another_was_applied_is_rejected(store):
    late = prepare_batch(store, 10)
    assert prepare_batch(store, 7).apply(store)
    assert not late.apply(store)
    assert set(ShardOffsets(store).get_applied_offsets(PARTITION)) == {7}


def test_done_never_passes_applied(store):
    progress = ShardOffsets(store)
    progress.initialize_partition(PARTITION, "id", 0)
    assert not progress.mark_done({PARTITION: 10})
    assert ShardOffsets(store).get_resume_offset(PARTITION) == 0
    prepare_batch(store, 10).apply(store)
    assert progress.mark_done({PARTITION: 10})
    assert ShardOffsets(store).get_resume_offset(PARTITION) == 10

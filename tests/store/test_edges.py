"""The click graph on every backend, compared with a count made with plain sets."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from coclick.events.identity import QUERY_BIT, to_visitor_id
from coclick.similarity.graph import MAX_EDGES_PER_NODE
from coclick.store import entries
from coclick.store.backends.memory import MemoryStore
from coclick.store.primitives import WriteBatch
from coclick.store.retention import cleanup
from coclick.store.retention.cleanup import RetentionCutoffs
from coclick.store.tables import edges
from coclick.store.tables.edges import BY_CONTEXT, BY_VIDEO, ClickColumns, StoredGraph, scan_edges
from coclick.store.tables.rules import Rule, Rules

QUERY, VIDEO = QUERY_BIT | 0x1234567, 0x7654321
KEYS = np.random.default_rng(0).integers(2**62, size=3000)
USERS, SESSIONS = to_visitor_id(KEYS & ~1), to_visitor_id(KEYS | 1)


def add_clicks(store, contexts, videos, visitors=0, counts=1, half_days=2, spans=0):
    columns = (contexts, videos, visitors, counts, half_days, spans)
    columns = np.broadcast_arrays(*map(np.atleast_1d, columns))
    clicks, writes = ClickColumns(*columns), WriteBatch()
    edges.merge_clicks(writes, BY_CONTEXT, clicks.contexts, clicks.videos, clicks)
    edges.merge_clicks(writes, BY_VIDEO, clicks.videos, clicks.contexts, clicks)
    assert writes.apply(store)


def read_weights(store, side=BY_CONTEXT):
    return {(node, entry.peer): entry.weight for node, entry in scan_edges(store, side)}


def read_strongest_edges(store):
    query_edges = StoredGraph(store).read_context_edges(np.array([QUERY]))
    return dict(zip(query_edges.peers.tolist(), query_edges.weights.tolist(), strict=True))


def make_random_clicks(seed, videos, users):
    random = np.random.default_rng(seed)
    contexts = np.where(random.random(9000) < 0.7, QUERY, random.choice(KEYS[:20], 9000))
    clicked = KEYS[(random.random(9000) ** 3 * videos).astype(int)]
    visitors = random.choice(USERS[:users], 9000) * (random.random(9000) < 0.7)
    return np.array([contexts, clicked, visitors, *random.integers(1, 5, (2, 9000))])


def test_a_weight_is_anonymous_clicks_plus_distinct_visitors(store):
    log, anonymous, visitors = make_random_clicks(1, 2500, 16), Counter(), defaultdict(set)
    for batch in np.array_split(log, 9, axis=1):
        add_clicks(store, *batch)
    for context, video, visitor_id, count, _ in log.T.tolist():
        anonymous[context, video] += 0 if visitor_id else count
        visitors[context, video] |= {visitor_id} - {0}
    expected = {edge: count + len(visitors[edge]) for edge, count in anonymous.items()}
    assert read_weights(store) == expected
    assert read_weights(store, BY_VIDEO) == {
        edge[::-1]: weight for edge, weight in expected.items()
    }
    degrees = Counter(video for _, video in expected)
    assert StoredGraph(store).read_degrees(np.array(list(degrees))).tolist() == list(
        degrees.values()
    )


def test_neither_the_order_of_clicks_nor_the_kind_of_store_matters(store):
    log, reference = make_random_clicks(2, 2500, 300), MemoryStore()
    add_clicks(reference, *log)
    for batch in np.array_split(np.random.default_rng(3).permutation(log, axis=1), 30, axis=1):
        add_clicks(store, *batch)
    for side in (BY_CONTEXT, BY_VIDEO):
        assert sorted(scan_edges(store, side)) == sorted(scan_edges(reference, side))
    assert read_strongest_edges(store) == read_strongest_edges(reference)


def test_a_head_query_is_read_as_its_strongest_edges_and_a_spilled_one_can_return(store):
    for batch in np.array_split(np.arange(3000), 10):
        add_clicks(store, QUERY, KEYS[batch], counts=3000 - batch)
    assert set(read_strongest_edges(store)) == set(KEYS[:MAX_EDGES_PER_NODE].tolist())
    [[row]] = store.get(BY_CONTEXT.table, [(QUERY % 16, [QUERY.to_bytes(8, "little")])])
    assert len(entries.unpack_row(row)) <= 2 * MAX_EDGES_PER_NODE
    add_clicks(store, QUERY, KEYS[2000], counts=5000)
    assert read_strongest_edges(store)[KEYS[2000]] == 6000
    assert len(read_weights(store)) == 3000


def test_visitors_are_counted_exactly_to_sixteen_and_estimated_above(store):
    for _ in range(2):
        add_clicks(store, QUERY, VIDEO, USERS[:16])
    assert read_strongest_edges(store) == {VIDEO: 16}
    for video, users in zip(KEYS[:15], np.split(USERS, 15), strict=True):
        add_clicks(store, QUERY, video, users)
    estimates = [read_strongest_edges(store)[video] for video in KEYS[:15]]
    assert np.mean(estimates) == pytest.approx(200, rel=0.2)


def test_a_weight_saturates_at_the_maximum(store):
    for _ in range(3):
        add_clicks(store, QUERY, VIDEO, counts=2**31)
    assert read_strongest_edges(store) == {VIDEO: 2**32 - 1}


@pytest.mark.parametrize(
    ("visitors", "public"),
    [
        (np.repeat(USERS[:2], 50), False),
        (USERS[:3], True),
        (SESSIONS[:9], False),
        (SESSIONS[:10], True),
        ([0] * 9, False),
        ([0] * 10, True),
        ([*USERS[:2], *SESSIONS[:9]], False),
    ],
)
def test_an_edge_is_public_with_three_users_or_ten_others(store, visitors, public):
    add_clicks(store, QUERY, VIDEO, visitors, spans=entries.LONG_SPAN)
    assert is_public(store) == public


def is_public(store):
    return StoredGraph(store).read_video_edges(np.array([VIDEO])).meets_privacy_threshold.item()


@pytest.mark.parametrize(
    ("half_days", "public"),
    [
        ([10] * 99, False),
        ([10] * 100, True),
        ([11] * 5 + [12] * 5, False),
        ([11] * 9 + [13], True),
        ([12] * 8 + [11, 13], True),
        ([13] + [11] * 9, True),
    ],
)
def test_without_users_an_edge_needs_two_days_or_far_more_clicks(store, half_days, public):
    for half_day in half_days:
        add_clicks(store, QUERY, VIDEO, half_days=half_day)
    assert is_public(store) == public


def run_cleanup(store, cutoffs, *rules):
    invalidated = set()
    list(cleanup.clean_shards(store, Rules(rules), cutoffs, invalidated.update, invalidated.update))
    return invalidated


def test_pruning_leaves_what_the_later_clicks_alone_would_have(store):
    old, new, reference = KEYS[:1500], KEYS[1500:], MemoryStore()
    add_clicks(store, QUERY, old, counts=9, half_days=20)
    for target in (store, reference):
        add_clicks(target, QUERY, new, counts=np.arange(1500) % 7 + 1, half_days=40)
    assert run_cleanup(store, RetentionCutoffs(queries=15)) == set(old.tolist())
    assert read_weights(store, BY_VIDEO) == read_weights(reference, BY_VIDEO)
    assert read_strongest_edges(store) == read_strongest_edges(reference)
    assert not StoredGraph(store).read_degrees(old).any()


@pytest.mark.parametrize(
    ("remaining", "edge_count"), [(0, 0), (3, 3), (900, MAX_EDGES_PER_NODE), (1100, 0)]
)
def test_a_session_pruned_below_the_limit_is_no_longer_a_crawler(store, remaining, edge_count):
    session = np.array([VIDEO])
    for batch in np.array_split(np.arange(2500), 5):
        add_clicks(store, session, KEYS[batch], half_days=np.where(batch < remaining, 40, 20))
    assert not len(StoredGraph(store).read_context_edges(session).peers)
    run_cleanup(store, RetentionCutoffs(sessions=15))
    assert len(StoredGraph(store).read_context_edges(session).peers) == edge_count
    assert len(read_weights(store)) == remaining
    assert any(store.get_all(BY_CONTEXT.table)) == bool(remaining)


def test_later_prunes_do_not_scan_for_erasures_again(store, monkeypatch):
    add_clicks(store, *make_random_clicks(5, 100, 8))
    rule = Rule("visitor", int(USERS[0]), True, 1)
    assert run_cleanup(store, RetentionCutoffs(), rule)
    monkeypatch.setattr(entries, "unpack_visitors", lambda packed: pytest.fail("scanned again"))
    assert run_cleanup(store, RetentionCutoffs(queries=5), rule)


def test_erasing_a_visitor_leaves_what_the_others_alone_would_have(store):
    log, reference = make_random_clicks(4, 1500, 8), MemoryStore()
    add_clicks(store, *log)
    add_clicks(reference, *log[:, log[2] != USERS[0]])
    invalidated = run_cleanup(store, RetentionCutoffs(), Rule("visitor", int(USERS[0]), True, 1))
    assert invalidated == set(log[1, log[2] == USERS[0]].tolist())
    for side in (BY_CONTEXT, BY_VIDEO):
        assert read_weights(store, side) == read_weights(reference, side)
    assert read_strongest_edges(store) == read_strongest_edges(reference)


def test_rows_are_cached_only_inside_cache_rows(store):
    graph, videos = StoredGraph(store), np.array([VIDEO, VIDEO + 1, VIDEO])
    add_clicks(store, QUERY, VIDEO)
    with graph.cache_rows():
        assert graph.read_video_edges(videos[:1]).weights.tolist() == [1]
        add_clicks(store, QUERY, videos[:2], counts=5)
        assert graph.read_video_edges(videos).weights.tolist() == [1, 5, 1]
    assert graph.read_video_edges(videos).weights.tolist() == [6, 5, 6]

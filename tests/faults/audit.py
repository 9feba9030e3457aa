"""An independent count of the input, for comparison with the store's counters."""

from collections import Counter, defaultdict
from statistics import mean

from coclick.events.identity import ContextHasher, hash_video_id, to_visitor_id
from coclick.store.primitives import SHARD_COUNT, fields_to_keys, scan_pages
from coclick.store.tables import counts, verdicts
from coclick.store.tables.edges import BY_CONTEXT, BY_VIDEO, scan_edges
from tests.support.data import get_added_tags


def compute_expected_weights(clicks, hash_key):
    hasher, anonymous, visitors = ContextHasher(hash_key), Counter(), defaultdict(set)
    for row in clicks:
        user = hasher.hash_user(row["user"]) if "user" in row else 0
        session = hasher.hash_session(row["session"]) if "session" in row else 0
        context = (
            hasher.hash_and_redact_query(row["query"])[0] if "query" in row else session or user
        )
        edge = context, hash_video_id(row["video"])
        anonymous[edge] += 0 if user or session else row.get("count", 1)
        visitors[edge] |= {to_visitor_id(user or session)} if user or session else set()
    return {edge: count + _count_distinct(visitors[edge]) for edge, count in anonymous.items()}


def _count_distinct(hashes):
    """Exact to 16, and above that the estimate from the seventeenth smallest hash."""
    return len(hashes) if len(hashes) < 17 else max(17, int(16 * 2.0**48 / sorted(hashes)[16]))


def find_discrepancies(store, sent, hash_key):
    """Return the differences between the store and the rows in `sent`."""
    rows = [row for topic, row in sent if topic == "clicks"]
    clicks = [row for row in rows if "video" in row]
    latest = {row["video"]: row for topic, row in sent if topic == "videos"}
    weights = compute_expected_weights(clicks, hash_key)
    expected = {
        "totals": {
            "clicks": sum(row.get("count", 1) for row in clicks),
            "videos": sum(not row.get("deleted") for row in latest.values()),
            "rejected": len(rows) - len(clicks),
            "passed_over": 0,
        },
        "edges by context": weights,
        "edges by video": weights,
        "degrees": Counter(video for _, video in weights),
        "verdicts": {
            (row["video"], row["tag"]): row["verdict"] for topic, row in sent if topic == "verdicts"
        },
    }
    actual = {
        "totals": {name: getattr(counts.read_totals(store), name) for name in expected["totals"]},
        "edges by context": {
            (node, entry.peer): entry.weight for node, entry in scan_edges(store, BY_CONTEXT)
        },
        "edges by video": {
            (entry.peer, node): entry.weight for node, entry in scan_edges(store, BY_VIDEO)
        },
        "degrees": {
            int(fields_to_keys([field])[0]): int(degree)
            for shard in store.get_all(BY_VIDEO.degree_table)
            for field, degree in shard.items()
        },
        "verdicts": {
            (verdict.video, verdict.tag): verdict.verdict
            for shard in range(SHARD_COUNT)
            for page in scan_pages(store, shard, verdicts.TABLE)
            for packed in page.values()
            for verdict in verdicts.unpack_verdicts(packed)
        },
    }
    return [
        f"{name}: {key} is {actual[name].get(key)}, not {expected_values.get(key)}"
        for name, expected_values in expected.items()
        for key in sorted(expected_values.keys() | actual[name].keys())
        if actual[name].get(key) != expected_values.get(key)
    ]


def compute_recall_at_5(results, hidden):
    """Return the mean fraction of a video's `hidden` tags among its first five added tags."""
    evaluated = {video: tags for video, tags in hidden.items() if video in results}
    return mean(
        len({*get_added_tags(results[video])[:5]} & {*tags}) / len(tags)
        for video, tags in evaluated.items()
    )

"""Every Prometheus metric. Label values come from small fixed sets, topics and partitions."""

from collections.abc import Iterable, Sequence
from itertools import product

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from coclick.events.records import Reason

disable_created_metrics()  # type: ignore[no-untyped-call]

_FAST_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15)
_SLOW_BUCKETS = (0.5, 1, 2, 3, 5, 10, 30, 60, 120, 300, 900, 3600)


def _create_gauge(name: str, description: str, *labels: str) -> Gauge:
    # The `worker` label makes a process export only the gauges of the workers that it runs.
    return Gauge(f"coclick_{name}", description, ("worker", *labels))


def _create_counter(
    name: str, description: str, *labels: str, initial_series: Iterable[Sequence[str]] = ()
) -> Counter:
    """Create a counter whose `initial_series` start at 0, since rate() misses a first value."""
    counter = Counter(f"coclick_{name}", description, labels)
    for values in initial_series:
        counter.labels(*values)
    return counter


# Every worker
LAST_STEP_TIMESTAMP = _create_gauge(
    "last_step_timestamp_seconds", "When the worker last finished a step"
)
STEP_SECONDS = Histogram(
    "coclick_batch_duration_seconds",
    "Time of a step that did work",
    ["worker"],
    buckets=_FAST_BUCKETS,
)
RETRIES = _create_counter("retries", "Steps that failed because a server was unavailable", "worker")
LAG = _create_gauge("lag_records", "Records not yet read from a partition", "topic", "partition")
REDIS_SECONDS = Histogram(
    "coclick_redis_duration_seconds", "Time of a round trip to Redis", buckets=_FAST_BUCKETS
)
WAITING_FOR_REPLAY = _create_gauge(
    "waiting_for_replay", "1 while Redis holds less than ingest has committed"
)
FOREIGN_RECORDS = _create_counter(
    "foreign_records", "Records on internal topics that coclick did not write"
)

# ingest
EVENTS = _create_counter(
    "events",
    "Events read, by outcome",
    "kind",
    "outcome",
    "reason",
    initial_series=[
        *product(("click", "video", "search", "verdict"), ["accepted"], [""]),
        ("click", "passed_over", ""),
        ("video", "outdated", ""),
        *product(("click", "video", "verdict"), ["rejected"], Reason),
    ],
)
TOPIC_PAUSED = _create_gauge(
    "topic_paused", "1 while a topic is in a format that cannot be read", "topic"
)
REPLAYS = _create_counter("replays", "Times that ingest rewound to the offsets in Redis")
TRIPLETS_SENT = _create_counter("triplets_sent", "Preference triplets sent to their topic")
REDIS_MEMORY_USED_BYTES = _create_gauge(
    "redis_memory_used_bytes", "Memory in use, over all primaries"
)
REDIS_MEMORY_USED_RATIO = _create_gauge(
    "redis_memory_used_ratio", "Highest fraction of maxmemory in use; 0 if unset"
)

# learn
TRIPLETS_TRAINED = _create_counter(
    "triplets_trained",
    "SGD steps, on live or replayed triplets",
    "source",
    initial_series=product(("live", "replay")),
)
TRAINING_LOSS = _create_gauge("training_loss", "Mean margin ranking loss of the latest triplets")
HELDOUT_ACCURACY = _create_gauge(
    "heldout_accuracy_ratio", "Fraction of held-out triplets that PSVS ranks correctly"
)
BLEND_PRECISION = _create_gauge(
    "blend_precision_ratio", "Precision of the blend's top 5 on held-out videos"
)
BLEND_REFITS = _create_counter(
    "blend_refits",
    "Fits of the blend, by whether they were adopted",
    "outcome",
    initial_series=product(("adopted", "declined", "outdated")),
)
UNLEARNT_INPUT_AGE = _create_gauge(
    "unlearnt_input_age_seconds", "Age of the oldest input that no model has been trained on"
)
INPUT_PROBLEM = _create_gauge(
    "input_problem", "1 while little can be learnt from the input", "problem"
)

# learn and retag
MODEL_TIMESTAMP = _create_gauge("model_timestamp_seconds", "When the model in use was saved")

# retag
RETAG_BACKLOG = _create_gauge("retag_backlog_videos", "Invalidated videos waiting to be retagged")
FULL_RETAG_PROGRESS = _create_gauge(
    "sweep_progress_ratio", "Progress of the full retag; 1 if none is running"
)
RESULTS = _create_counter(
    "results",
    "Videos retagged, by publish outcome",
    "outcome",
    initial_series=product(("published", "unchanged", "tombstone")),
)
RESULT_DELAY = Histogram(
    "coclick_result_delay_seconds",
    "Delay from an input record to its video's retagging",
    buckets=_SLOW_BUCKETS,
)
PUBLISHED_VIDEOS = _create_gauge("published_videos", "Videos that have a result")
TAGGED_VIDEOS = _create_gauge("tagged_videos", "Videos whose result has a tag")
EDITOR_PRECISION = _create_gauge(
    "editor_precision_ratio",
    "Fraction of sampled tags that editors accept, and its interval",
    "bound",
)
SAMPLED_VERDICTS = _create_gauge("sampled_verdicts", "Sample size of the editors' precision")
TAG_SPREAD = _create_gauge(
    "tag_spread_ratio", "Largest relative growth of one added tag within the hour; 1 is double"
)

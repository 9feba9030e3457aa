"""The privacy threshold and erasure of search terms, under the default method."""

import pytest
from kafka.admin import ConfigResource, KafkaAdminClient

from coclick.events.records import DAY_MS, Click
from coclick_workers.admin.retention.erasure import erase_personal_data
from coclick_workers.config.settings import Settings
from coclick_workers.config.topics import Topics
from coclick_workers.retag import published
from tests.support.pipeline import InMemoryPipeline

MIDNIGHT = 1_767_225_600_000
QUERY = "zelma rare illness"


def get_search_terms(pipeline):
    return pipeline.converge_and_get_results()["v"]["search_terms"]


@pytest.fixture
def pipeline():
    pipeline = InMemoryPipeline(method="blend")
    pipeline.send_videos({"video": "v"})
    return pipeline


def make_anonymous_rows(number, time):
    return [{"video": "v", "query": QUERY, "time": time}]


def make_session_rows(number, time):
    return [{"video": "v", "query": QUERY, "time": time, "session": f"s{number}"}]


def make_query_id_rows(number, time):
    search = {"query_id": f"q{number}", "user_query": QUERY, "time": time}
    return [search, {"video": "v", "query_id": f"q{number}", "time": time}]


@pytest.mark.parametrize("make_rows", [make_anonymous_rows, make_session_rows, make_query_id_rows])
def test_query_is_shown_only_after_clicks_a_day_apart(pipeline, make_rows):
    for number in range(20):
        pipeline.send_clicks(*make_rows(number, MIDNIGHT + (number - 10) * 60_000))
    assert get_search_terms(pipeline) == []
    pipeline.send_clicks(*make_rows(20, MIDNIGHT + DAY_MS))
    assert get_search_terms(pipeline) == [QUERY]


def test_undated_row_is_a_total_in_a_file_but_an_instant_on_a_topic(pipeline):
    pipeline.send_clicks(*[{"video": "v", "query": "live"}] * 10)
    pipeline.ingest_events([Click("v", "total", count=10), Click("v", "few", count=9)])
    pipeline.ingest_events([Click("v", "dated", count=10, time=MIDNIGHT)])
    assert get_search_terms(pipeline) == ["total"]


def test_erasing_a_query_erases_its_stored_and_future_spellings(pipeline):
    def send_queries(*spellings):
        pipeline.ingest_events([Click("v", query, count=100) for query in spellings])

    send_queries("ann lee", "ann lee", "ann-lee", "Annlee!", "annual")
    pipeline.send_clicks({"query_id": "q", "user_query": "ann, lee"})
    assert get_search_terms(pipeline) == ["ann lee", "annual"]
    erase_personal_data(pipeline.deployment, [], [], ["Ann Lee"])
    send_queries("a.n.n. lee")
    assert get_search_terms(pipeline) == ["annual"]
    assert pipeline.read_edge_weights() == [100]
    assert "lee" not in repr(pipeline.store.shards)


def test_tags_topic_is_compacted_within_a_week(cluster, kafka):
    topics = Topics(Settings(namespace=cluster.namespace))
    topics.ensure_all(cluster.log)
    cluster.log.set_config_defaults(
        topics.tags, {"max.compaction.lag.ms": "5", "segment.ms": "7000000"}
    )
    with KafkaAdminClient(bootstrap_servers=kafka.address) as admin:
        configs = admin.describe_configs([ConfigResource("topic", topics.tags)])["topic"]
    assert configs[topics.tags]["max.compaction.lag.ms"]["value"] == str(7 * DAY_MS)


def test_idle_partition_gets_a_daily_record_to_trigger_compaction(pipeline, monkeypatch):
    pipeline.send_clicks({"video": "v", "query": "halo"})
    pipeline.converge_and_get_results()
    before, reader = pipeline.read_published_records(), pipeline.retagger.published
    reader.poll_overwritten_videos()
    reader.republish_on_idle_partitions()
    assert pipeline.read_published_records() == before
    monkeypatch.setattr(published, "get_time_ms", lambda: before[-1].timestamp + DAY_MS + 1)
    for _ in range(2):
        pipeline.retagger._run_maintenance(reader)
    *previous, republished = pipeline.read_published_records()
    assert previous == before
    assert republished._replace(offset=0, timestamp=0) == before[-1]._replace(offset=0, timestamp=0)
    assert reader.poll_overwritten_videos() == []

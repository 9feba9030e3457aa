"""End-to-end review: from a browser, through `serve --review` and workers, to the tags topic."""

from msgspec import msgpack
from playwright.sync_api import expect

from coclick.events.records import Verdict
from servers import Kafka
from tests.support.cli import run_expecting_error, wait_until
from tests.support.cluster import Cluster
from tests.support.data import get_added_tags
from tests.support.programs import run_server
from tests.web import fixture_data
from tests.web.client import ApiClient

TOKENS = {"COCLICK_TOKEN": "read-horse", "COCLICK_REVIEW_TOKEN": "write-horse"}


def test_verdict_is_saved_only_after_kafka_ack_and_then_published(
    redis_server, tmp_path, open_page, request
):
    with run_server(Kafka(tmp_path / "kafka")) as kafka:
        request.addfinalizer((cluster := Cluster(kafka.address, redis_server.url, tmp_path)).close)
        cluster.env |= {"COCLICK_METHOD": "coclick+wn", "COCLICK_PARTITIONS": 1}
        cluster.env |= {"COCLICK_DIMENSIONS": 16, "COCLICK_LISTEN": "127.0.0.1:0"}
        error_text = run_expecting_error(
            "serve", "--review", env=cluster.env | {"COCLICK_TOKEN": "read-horse"}
        )
        assert "COCLICK_REVIEW_TOKEN" in error_text
        cluster.start_process("run").wait_for_log("ingest: started")
        server = cluster.start_process("serve", "--review", **TOKENS)
        cluster.produce_rows("videos", fixture_data.VIDEOS)
        cluster.produce_rows("clicks", fixture_data.CLICKS)
        wait_until(
            lambda: "clay" in get_added_tags(cluster.read_results().get("bare", {"tags": []}))
        )

        page = open_page(ApiClient(server.wait_for_log(r"serving on (\S+)\n")[1]), "#review=clay")
        for variable, token in TOKENS.items():
            expect(page.get_by_role("dialog")).to_contain_text(variable)
            page.get_by_label("Token", exact=True).fill(token)
            page.keyboard.press("Enter")
        row, save_status = (
            page.locator(".batch li", has_text="bare"),
            page.locator(".verdict-log .chip").first,
        )
        row.get_by_role("button", name="Reject").click()
        expect(save_status).to_have_text("Saved")
        [record] = cluster.read_records("verdicts")
        assert msgpack.decode(record.value, type=Verdict) == Verdict("bare", "clay", "reject")
        wait_until(lambda: "clay" not in get_added_tags(cluster.read_results()["bare"]))

        kafka.kill()
        row.get_by_role("button", name="Accept").click()
        expect(save_status).to_have_text("Not saved yet", timeout=120_000)
        kafka.start()
        expect(save_status).to_have_text("Saved", timeout=120_000)
        accepted = {"tag": "clay", "score": 1, "given": False, "accepted": True}.items()
        wait_until(
            lambda: any(t.items() >= accepted for t in cluster.read_results()["bare"]["tags"])
        )
        assert not [word for word in (*TOKENS.values(), "Traceback") if word in server.output]

"""`coclick serve` and `coclick explain` beside real workers, on Kafka and Redis."""

import json

from coclick.events.records import Video
from servers import Redis
from tests.support.cli import wait_until
from tests.support.data import get_added_tags
from tests.support.programs import run_server
from tests.web import fixture_data
from tests.web.client import ApiClient

TOKEN = "correct-horse"


def test_server_tracks_workers_and_survives_redis_outage(cluster, tmp_path):
    with run_server(Redis(tmp_path / "redis")) as redis:
        cluster.env |= {
            "COCLICK_REDIS": redis.url,
            "COCLICK_DIMENSIONS": 16,
            "COCLICK_PARTITIONS": 2,
        }
        cluster.start_process("run").wait_for_log("retag: started")
        server = cluster.start_process("serve", COCLICK_LISTEN="127.0.0.1:0", COCLICK_TOKEN=TOKEN)
        cluster.produce_rows("videos", fixture_data.VIDEOS)
        cluster.produce_rows("clicks", fixture_data.CLICKS)
        status = cluster.get_status("--settled")
        api = ApiClient(server.wait_for_log(r"serving on (\S+)\n")[1], TOKEN)

        explanation = json.loads(cluster.run_command("explain", "bare", "--json").stdout)
        assert "Pottery" in get_added_tags(explanation)
        assert (
            fixture_data.summarize_neighbours(explanation["neighbours"])
            == fixture_data.EXPECTED_NEIGHBOURS
        )
        assert fixture_data.find_leaked_secrets(explanation) == []
        wait_until(lambda: api.get_json("video", id="bare") == explanation)
        wait_until(
            lambda: (
                "bare" in [item["video"] for item in api.get_json("tag", name="pottery")["videos"]]
            )
        )
        wait_until(
            lambda: (api.get_json("status")["report"] or {}).get("clicks") == status["clicks"]
        )

        cluster.run_command("block", "pottery", "--term", "*leak*")
        wait_until(lambda: "Pottery" not in get_added_tags(api.get_json("video", id="bare")))
        assert "leak" not in str(api.get_json("video", id="bare"))

        redis.stop()
        wait_until(lambda: "Redis" in str(api.get_json("status")["problems"]))
        response = api.request("/api/video", id="bare")
        assert (response.status, b"Redis" in response.body) == (503, True)
        assert api.search_video_ids("throwing") == ["bowl"]
        assert api.request("/healthz").status == 200

        redis.start()
        cluster.produce_rows("videos", [Video("kiln", "Firing the kiln")])
        wait_until(
            lambda: (
                api.search_video_ids("firing") == ["kiln"]
                and not api.get_json("status")["problems"]
            )
        )
        assert (
            fixture_data.summarize_neighbours(api.get_json("similar", id="bare"))
            == fixture_data.EXPECTED_NEIGHBOURS
        )

        assert server.stop() == 0
        assert not [word for word in (TOKEN, "throwing", "Traceback") if word in server.output]

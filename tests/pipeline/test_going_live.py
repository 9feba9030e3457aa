"""The commands of docs/going-live.md, and what `send` must survive, on real servers."""

import re
import shlex
from urllib.request import urlopen

from kafka import KafkaProducer

from coclick.events.identity import hash_video_id
from coclick.store.tables.videos import read_entries
from tests.support.cli import run_expecting_error, wait_until
from tests.support.data import ROOT, write_jsonl

DECEMBER_MS = 1_766_000_000_000


def read_documented_commands():
    """Return the arguments of each command in step 4, by command name."""
    step = (ROOT / "docs" / "going-live.md").read_text().partition("## 4.")[2].partition("## 5.")[0]
    commands = [shlex.split(line, comments=True) for line in re.findall(r"(?m)^coclick (.*)", step)]
    return {name: [word for word in words if word != "&"] for name, *words in commands}


def test_documented_steps_count_each_click_once(cluster, kafka, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands, topic = read_documented_commands(), cluster.get_topic_name("clicks")
    assert list(commands) == ["send", "run", "status", "serve"]
    (tmp_path / "videos.csv").write_text("video,tags\n" + "".join(f"v{n},halo\n" for n in range(5)))
    (tmp_path / "verdicts.csv").write_text("video,tag,verdict\nv2,mars,accept\n")
    rows = "".join(f"v{n % 5},halo,{DECEMBER_MS + n}\n" for n in range(30))
    (tmp_path / "clicks.csv").write_text(f"video,query,time\n{rows}")
    # The site's topic also has the exported clicks, followed by one live click.
    cluster.log.create_topic(topic, 1, {"retention.ms": "-1"})
    with KafkaProducer(bootstrap_servers=kafka.address) as producer:
        for time in [*range(DECEMBER_MS, DECEMBER_MS + 30), None]:
            producer.send(topic, b'{"video": "v0", "query": "halo"}', timestamp_ms=time).get()
    cluster.env["COCLICK_CLICKS_TOPIC"] = topic

    # A worker that was deployed too early, without --start, must not make the flag a no-op.
    early_worker = cluster.start_process("ingest")
    cluster.wait_for_click_count(31)
    assert early_worker.stop() == 0
    assert "cannot take effect" in run_expecting_error("run", *commands["run"], env=cluster.env)
    cluster.clear_store()

    cluster.run_command("send", *commands["send"])
    cluster.start_process("run", *commands["run"])
    assert cluster.get_status(*commands["status"])["clicks"] == 31
    server = cluster.start_process("serve", *commands["serve"], COCLICK_LISTEN="127.0.0.1:0")
    with urlopen(server.wait_for_log(r"http://[\d.:]+")[0]) as response:
        assert response.status == 200
    server.kill()

    def read_state():
        entries = read_entries(cluster.store, [hash_video_id(f"v{n}") for n in range(3)])
        hidden, deleted, reviewed = entries
        return hidden.video.visible, deleted.video.deleted, reviewed.verdicts[-1].verdict

    cluster.produce_rows(
        "videos", [{"video": "v0", "visible": False}, {"video": "v1", "deleted": True}]
    )
    cluster.produce_rows("verdicts", [{"video": "v2", "tag": "mars", "verdict": "reject"}])
    wait_until(lambda: read_state() == (False, True, "reject"))
    assert "5 of them were sent before" in cluster.run_command("send", *commands["send"]).stderr
    assert cluster.get_status("--wait")["clicks"] == 31
    assert read_state() == (False, True, "reject")

    stripped = write_jsonl(tmp_path / "stripped.jsonl", [{"video": f"v{n}"} for n in range(5)])
    arguments = "send", "--videos", stripped
    record_count = len(cluster.read_records("videos"))
    assert "from 3 of the 3 tagged videos" in run_expecting_error(*arguments, env=cluster.env)
    assert len(cluster.read_records("videos")) == record_count
    cluster.run_command(*arguments, "--allow-tag-removal")
    wait_until(lambda: "lost them all" in str(cluster.get_status()["problems"]))
    assert cluster.processes[1].read_metric('coclick_input_problem{problem="lost_tags"') == 1

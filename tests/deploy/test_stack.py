"""The services of docker-compose.yml, run without Docker and scraped by Prometheus.

Only the addresses are changed, to free loopback ports. Kafka is the test suite's broker.
"""

import json
import math
import re
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import pytest
import yaml
from kafka import KafkaAdminClient

from coclick.messaging.protocol import list_partitions
from coclick_workers.demo.sample import make_sample
from servers import Redis, Server, reserve_free_port
from tests.deploy import manifests
from tests.support.cli import build_environment, wait_until
from tests.support.cluster import Cluster
from tests.support.data import ROOT
from tests.support.programs import require_program, run_server

WORKERS = ("ingest", "learn", "retag")
PROMETHEUS = ROOT / "deploy/prometheus"
DASHBOARD = json.loads((ROOT / "deploy/grafana/provisioning/dashboards/coclick.json").read_text())
QUERIES = {
    f"{panel['title']} {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", ())
}


class Prometheus(Server):
    """Prometheus with local.yml, modified to scrape `targets` every second."""

    def __init__(self, directory, targets):
        super().__init__(directory)
        config = yaml.safe_load((PROMETHEUS / "local.yml").read_text())
        config["global"] = dict.fromkeys(config["global"], "1s")
        config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"][0]["targets"] = targets
        (directory / "prometheus.yml").write_text(yaml.safe_dump(config))

    def start(self):
        listen = f"--web.listen-address=127.0.0.1:{self.port}"
        command = [
            require_program("prometheus", debian="prometheus"),
            "--config.file=prometheus.yml",
        ]
        self.launch([*command, "--storage.tsdb.path=data", listen], "Server is ready")

    def call_api(self, path, **parameters):
        url = f"http://127.0.0.1:{self.port}/api/v1/{path}?{urlencode(parameters)}"
        with urlopen(url) as response:
            return json.load(response)["data"]

    def query_values(self, query):
        query = query.replace("$job", "coclick").replace("$__rate_interval", "10m")
        numbers = (
            float(series["value"][1]) for series in self.call_api("query", query=query)["result"]
        )
        return list(filter(math.isfinite, numbers))


def replace_addresses(service, addresses):
    text = json.dumps(service)
    return json.loads(re.sub("|".join(addresses), lambda match: addresses[match[0]], text))


def run_natively(command, variables, directory):
    path = f"{Path(sys.executable).parent}:{build_environment()['PATH']}"
    subprocess.run(
        command, env=build_environment(**variables, PATH=path), cwd=directory, check=True
    )


@pytest.fixture(scope="module")
def stack(kafka, tmp_path_factory):
    directory = manifests.copy_deployment_files(tmp_path_factory.mktemp("stack"))
    composed = manifests.load_compose_services(directory)
    with ExitStack() as exit_stack:
        redis = Redis(directory / "redis", composed["redis"]["command"][1:])
        exit_stack.enter_context(run_server(redis))
        cluster = exit_stack.enter_context(closing(Cluster(kafka.address, "", directory)))
        servers = {"kafka:19092": kafka.address, "redis:6379": f"127.0.0.1:{redis.port}"}
        addresses = {
            name: f"127.0.0.1:{reserve_free_port()}" for name in (*WORKERS, "serve", "demo")
        }
        listen_addresses = [
            f"{host}:{port}" for host in ("0.0.0.0", "127.0.0.1") for port in (9464, 8400)
        ]
        services = {
            name: replace_addresses(
                composed[name], servers | dict.fromkeys(listen_addresses, address)
            )
            for name, address in addresses.items()
        }
        cluster.namespace, cluster.env = "coclick", services["demo"]["environment"]

        def start_service(name):
            return cluster.start_process(
                *services[name]["command"], **services[name]["environment"]
            )

        targets = [addresses[name] for name in WORKERS]
        prometheus = exit_stack.enter_context(
            run_server(Prometheus(directory / "prometheus", targets))
        )
        for worker in [start_service(name) for name in WORKERS]:
            worker.wait_for_log("started")
        start_service("serve")
        wait_until(lambda: prometheus.query_values("up") == [1, 1, 1])
        demo = services["demo"]
        run_natively(demo["entrypoint"] + demo["command"], demo["environment"], directory)
        status = cluster.get_status("--settled")
        yield SimpleNamespace(
            cluster=cluster,
            services=services,
            addresses=addresses,
            prometheus=prometheus,
            status=status,
        )


def test_the_demo_profile_streams_the_sample_and_the_metrics_agree(stack):
    sample = make_sample()
    assert (stack.status["clicks"], stack.status["rejected"]) == (len(sample.clicks), 0)
    tagged = sum(bool(result["tags"]) for result in stack.cluster.run_export().values())
    for query, value in {
        'sum(coclick_events_total{kind="click"})': len(sample.clicks),
        "sum(coclick_published_videos)": len(sample.videos),
        "sum(coclick_tagged_videos)": tagged,
        "sum(coclick_lag_records)": 0,
    }.items():
        wait_until(lambda query=query, value=value: stack.prometheus.query_values(query) == [value])


def test_the_health_checks_pass_and_the_api_takes_the_generated_token(stack):
    stack.cluster.processes[-1].wait_for_log("serving on")
    for name in (*WORKERS, "serve"):
        run_natively(stack.services[name]["healthcheck"]["test"][1:], {}, ROOT)
    token = stack.services["serve"]["environment"]["COCLICK_TOKEN"]
    url = f"http://{stack.addresses['serve']}/api/status"

    def get_click_count():
        with urlopen(Request(url, headers={"Authorization": f"Bearer {token}"})) as response:
            return (json.load(response)["report"] or {}).get("clicks")

    wait_until(lambda: get_click_count() == stack.status["clicks"])


@pytest.mark.parametrize("panel", QUERIES)
def test_every_panel_has_data(stack, panel):
    wait_until(lambda: stack.prometheus.query_values(QUERIES[panel]), 15)


def test_the_alerts_evaluate_and_read_only_metrics_that_exist(stack):
    (group,) = stack.prometheus.call_api("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    metric_names = {
        name
        for rule in group["rules"]
        for name in re.findall(r"[\w:]*coclick_[\w:]+", rule["query"])
    }
    wait_until(lambda: metric_names <= set(stack.prometheus.call_api("label/__name__/values")), 15)
    # A new broker makes the workers retry once, which keeps an alert pending for two minutes.
    wait_until(lambda: not stack.prometheus.query_values('ALERTS{severity="critical"}'), 150)


def test_metrics_follow_prometheus_conventions_and_are_documented(stack):
    manual = (ROOT / "docs/monitoring.md").read_text()
    for name in WORKERS:
        with urlopen(f"http://{stack.addresses[name]}/metrics") as response:
            page = response.read().decode()
        lint = [require_program("promtool", debian="prometheus"), "check", "metrics"]
        subprocess.run(lint, input=page, text=True, check=True)
        for metric in re.findall(r"# TYPE coclick_(\w+)", page):
            assert f"`{metric}`" in manual


@pytest.mark.parametrize(
    ("worker", "topic"), [("ingest", "clicks"), ("learn", "triplets"), ("retag", "touched")]
)
def test_kafkas_admin_api_shows_each_group_with_no_lag(stack, kafka, worker, topic):
    log, group = stack.cluster.log, f"coclick.{worker}"
    with KafkaAdminClient(bootstrap_servers=kafka.address) as admin:
        assert len(admin.describe_groups([group])[group]["members"]) == 1
        offsets = admin.list_group_offsets(group)[group]
    end_offsets = log.get_end_offsets(list_partitions(log, f"coclick.{topic}"))
    assert sum(end_offsets.values()) > 0
    assert (
        end_offsets.items()
        <= {tuple(partition): commit.offset for partition, commit in offsets.items()}.items()
    )

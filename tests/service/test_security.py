"""TLS, SASL and ACLs, against servers that require them."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.request import urlopen

import msgspec
import pytest

from coclick.errors import CoclickError, UnavailableError
from coclick.messaging.kafka.connection import Connection
from coclick.messaging.kafka.log import KafkaLog
from coclick.messaging.protocol import Message, read_to_end
from coclick_workers.config.settings import Settings
from coclick_workers.config.topics import Topics
from coclick_workers.runtime.connections import open_log, open_store
from tests.service.auth_mocks import AWS_ENVIRONMENT, MockIamProxy, MockOAuthIssuer, run_tcp_server
from tests.service.secured_servers import (
    NAMESPACE,
    PASSWORD,
    SITE_CLICKS,
    Certificates,
    SecuredKafka,
    SecuredRedis,
)
from tests.support.cli import run_coclick, run_expecting_error
from tests.support.cluster import Cluster
from tests.support.data import write_jsonl
from tests.support.programs import run_server

WRONG_PASSWORD, HASH_KEY = "n0t-the-passw0rd", "h4sh-key-of-the-site"
# The password's prefix is the same with and without percent-encoding.
SECRETS = (PASSWORD[:16], WRONG_PASSWORD, HASH_KEY)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def broker(tmp_path_factory, certificates):
    with run_server(SecuredKafka(tmp_path_factory.mktemp("kafka"), certificates)) as server:
        yield server


@pytest.fixture(scope="module")
def redis(tmp_path_factory, certificates):
    with run_server(SecuredRedis(tmp_path_factory.mktemp("redis"), certificates)) as server:
        yield server


@pytest.fixture(scope="module")
def valid_settings(broker, redis, certificates):
    """Settings that authenticate successfully."""
    return {
        "namespace": NAMESPACE,
        "kafka": broker.sasl_address,
        "kafka_ca_file": certificates.ca,
        "kafka_sasl": "SCRAM-SHA-512",
        "kafka_user": "coclick",
        "kafka_password": PASSWORD,
        "redis": redis.build_url(),
        "hash_key": HASH_KEY,
    }


NO_SASL = dict.fromkeys(("kafka_sasl", "kafka_user", "kafka_password"))


def to_environment(settings):
    return {f"COCLICK_{name.upper()}": value for name, value in settings.items() if value}


def find_leaked_secrets(*texts):
    return [secret for secret in SECRETS for text in texts if secret in text]


def test_pipeline_runs_with_minimal_acls_and_leaks_no_secret(
    broker, valid_settings, sample, tmp_path
):
    with closing(Cluster(broker.address, valid_settings["redis"], tmp_path)) as cluster:
        cluster.env |= to_environment(valid_settings | {"dimensions": 8, "log_format": "json"})
        cluster.env["COCLICK_CLICKS_TOPIC"] = SITE_CLICKS
        cluster.log.create_topic(SITE_CLICKS, 1, {})
        cluster.log.send(
            [Message(SITE_CLICKS, msgspec.json.encode(c)) for c in sample.clicks[:500]]
        )
        worker = cluster.start_process("run", "--method", "coclick+wn")
        videos = write_jsonl(tmp_path / "videos.jsonl", sample.videos)
        send_result = cluster.run_command("send", "--videos", videos)
        status = cluster.get_status("--settled")
        assert (status["clicks"], status["videos"]) == (500, len(sample.videos))
        assert len(cluster.run_export()) == len(sample.videos)
        with urlopen(f"{worker.url}/metrics") as response:
            metrics = response.read().decode()
        assert worker.stop() == 0
    assert not find_leaked_secrets(worker.output, send_result.stderr, json.dumps(status), metrics)
    lines = [json.loads(line) for line in worker.output.splitlines()]
    assert {tuple(line) for line in lines} == {("time", "level", "message")}
    assert {"ingest: stopped", "learn: stopped"} <= {line["message"] for line in lines}


@pytest.mark.parametrize("method", ["PLAIN", "SCRAM-SHA-256", "certificate"])
def test_other_auth_methods_can_write_and_read(method, valid_settings, broker, certificates):
    changes = {"kafka_sasl": method}
    if method == "certificate":
        changes = NO_SASL | {"kafka": broker.mtls_address, "kafka_cert_file": certificates.client}
    with closing(open_log(Settings(**valid_settings | changes))) as log:
        assert send_and_read(log, f"{NAMESPACE}.{method}") == [b"hello"]


def send_and_read(log, topic):
    log.create_topic(topic, 1, {})
    log.send([Message(topic, b"hello")])
    return [record.value for batch in read_to_end(log, {(topic, 0): 0}) for record in batch.records]


def test_oauth_tokens_are_fetched_and_renewed(valid_settings):
    def open_oauth_log(**changes):
        url = f"http://127.0.0.1:{issuer.server_address[1]}/token"
        oauth = {"kafka_sasl": "OAUTHBEARER", "kafka_oauth_url": url, "kafka_oauth_scope": "kafka"}
        extended = oauth | {"kafka_oauth_extension": ("logicalCluster=lkc-1",)}
        return closing(open_log(Settings(**valid_settings | extended | changes)))

    topic = f"{NAMESPACE}.oauth"
    with run_tcp_server(MockOAuthIssuer, forms=[], lifetime=6) as issuer:
        with open_oauth_log() as log:
            assert send_and_read(log, topic) == [b"hello"]
            assert issuer.forms[0] == {"grant_type": "client_credentials", "scope": "kafka"}
            time.sleep(7)
            assert send_and_read(log, topic) == [b"hello"] * 2
        with (
            open_oauth_log(kafka_password=WRONG_PASSWORD) as log,
            pytest.raises(CoclickError, match="401") as raised,
        ):
            log.describe_topics([topic])
        assert not find_leaked_secrets(str(raised.value))
        issuer.lifetime = -30
        with open_oauth_log() as log, pytest.raises(CoclickError, match="the token's issuer"):
            log.describe_topics([topic])
    with (
        open_oauth_log() as log,
        pytest.raises(UnavailableError, match="cannot reach --kafka-oauth-url"),
    ):
        log.describe_topics([topic])


def test_msk_iam_signature_matches_botocore(broker, certificates, monkeypatch):
    def try_round_trip(**overrides):
        for name, value in (AWS_ENVIRONMENT | overrides).items():
            monkeypatch.setenv(name, value)
        iam = {"kafka_sasl": "AWS_MSK_IAM", "kafka_ca_file": certificates.ca}
        with closing(open_log(Settings(kafka=f"127.0.0.1:{broker.proxy_port}", **iam))) as log:
            return send_and_read(log, "iam")

    with run_tcp_server(
        MockIamProxy,
        broker.proxy_port,
        certificate=certificates.server,
        broker_port=broker.upstream_port,
    ):
        assert try_round_trip() == [b"hello"]
        with pytest.raises(CoclickError, match="check the AWS credentials"):
            try_round_trip(AWS_SECRET_ACCESS_KEY="another")
        with pytest.raises(CoclickError, match="set AWS_DEFAULT_REGION"):
            try_round_trip(AWS_DEFAULT_REGION="")


def test_misconfigured_topic_without_alter_permission_stops_worker(valid_settings, broker):
    namespace = f"{NAMESPACE}.seen"
    with closing(KafkaLog(Connection(broker.address))) as admin_log:
        admin_log.create_topic(f"{namespace}.tags", 1, {})
    topics = Topics(Settings(namespace=namespace))
    with closing(open_log(Settings(**valid_settings))) as log:
        with pytest.raises(CoclickError, match=r"set cleanup.policy=compact yourself"):
            topics.ensure_all(log)
        assert "allow DescribeConfigs" in next(
            Topics(Settings(namespace="hidden")).find_config_warnings(log)
        )


def test_kafka_auth_errors_give_cause_in_one_line(valid_settings, broker, certificates):
    hostname_address = broker.sasl_address.replace("127.0.0.1", "localhost")
    cases = [
        ({"kafka_password": WRONG_PASSWORD}, "check --kafka-user and --kafka-password"),
        (
            {"kafka_password": WRONG_PASSWORD, "kafka_sasl": "PLAIN"},
            "check --kafka-user and --kafka-password",
        ),
        ({"kafka_ca_file": certificates.other_ca}, "is not trusted"),
        ({"kafka_ca_file": None, "kafka_tls": True}, "is not trusted"),
        ({"kafka": hostname_address}, "is not trusted.*the name that its certificate has"),
        ({"kafka_ca_file": None}, "check .*TLS"),
        (NO_SASL, "TLS and SASL settings"),
        (NO_SASL | {"kafka": broker.mtls_address}, "TLS and SASL settings"),
    ]

    def run_export(changes):
        return run_coclick("export", env=to_environment(valid_settings | changes), check=False)

    # Run concurrently, since the client retries for five seconds before it fails.
    with ThreadPoolExecutor(len(cases)) as pool:
        results = list(pool.map(run_export, (changes for changes, _ in cases)))
    for (changes, expected_error), result in zip(cases, results, strict=True):
        assert result.returncode == 1
        assert re.fullmatch(f"coclick: .*{expected_error}.*\n", result.stderr), changes
        assert not find_leaked_secrets(result.stdout, result.stderr)


@pytest.mark.parametrize("setting", ["clicks_topic", "group_prefix"])
def test_worker_stops_on_authorization_error(setting, valid_settings):
    changes = {setting: "not.ours", "dimensions": 8, "metrics": "127.0.0.1:0"}
    error_text = run_expecting_error(
        "ingest", env=to_environment(valid_settings | changes), timeout=120
    )
    assert re.search("rejected access.*not.ours", error_text)


def test_redis_auth_errors_give_cause_without_quoting_url(redis, certificates):
    valid_url = redis.build_url()
    for url, namespace, expected_error in [
        (redis.build_url(WRONG_PASSWORD), NAMESPACE, "refused the login"),
        (f"rediss://{valid_url.partition('@')[2]}", NAMESPACE, "refused the login"),
        (redis.build_url(ca=certificates.other_ca), NAMESPACE, "is not trusted.*ssl_ca_certs"),
        (valid_url.partition("?")[0], NAMESPACE, "is not trusted"),
        (redis.build_url(host="localhost"), NAMESPACE, "mismatch.*name that is on its certificate"),
        (valid_url.partition("?")[0].replace("rediss", "redis"), NAMESPACE, "cannot reach"),
        (redis.build_url(ca="missing.pem"), NAMESPACE, "No such file"),
        (f"{valid_url}&ssl_ca_cert=typo", NAMESPACE, "only options"),
        (f"rediss://coclick:{PASSWORD}@127.0.0.1:{redis.port}", NAMESPACE, "percent-encoded"),
        (valid_url, "elsewhere", "widen the user's ACL"),
    ]:
        with pytest.raises(CoclickError, match=expected_error) as raised:
            open_store(Settings(redis=url, namespace=namespace)).get_all("any")
        assert "\n" not in str(raised.value)
        assert not find_leaked_secrets(str(raised.value))


def test_error_is_json_when_log_format_is_json(valid_settings, redis):
    env = to_environment(
        valid_settings | {"redis": redis.build_url(WRONG_PASSWORD), "log_format": "json"}
    )
    result = run_coclick("status", env=env, check=False)
    assert result.returncode == 1
    assert "refused the login" in json.loads(result.stderr)["message"]
    assert not find_leaked_secrets(result.stderr)


def test_help_and_repr_show_no_secret(valid_settings, tmp_path):
    config = tmp_path / "coclick.toml"
    config.write_text("".join(f'{name} = "{value}"\n' for name, value in valid_settings.items()))
    help_text = run_coclick(
        "run", "--config", config, "--help", env=to_environment(valid_settings)
    ).stdout
    assert "--kafka-password" in help_text
    assert not find_leaked_secrets(help_text, repr(Settings(**valid_settings)))


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [({"kafka_user": "coclick"}, "SASL needs all of"), ({"kafka_ca_file": __file__}, "give PEM")],
)
def test_invalid_settings_are_rejected_before_connecting(settings, expected_error):
    with pytest.raises(CoclickError, match=expected_error):
        open_log(Settings(**settings))

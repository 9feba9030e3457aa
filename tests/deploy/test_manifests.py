"""Static checks of the Compose and Kubernetes files, the alert rules and the dashboard."""

import json
import re
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from coclick_workers.cli import coclick
from tests.deploy import manifests
from tests.support.data import ROOT
from tests.support.programs import require_program

PROMETHEUS, PROVISIONING = ROOT / "deploy/prometheus", ROOT / "deploy/grafana/provisioning"


@pytest.fixture
def clone(tmp_path):
    return manifests.copy_deployment_files(tmp_path)


def get_environment_variables(command):
    return {parameter.envvar for parameter in coclick.commands[command].params}


def test_compose_has_no_default_secret_and_make_generates_them_once(clone):
    result = manifests.run_compose_config(clone)
    assert result.returncode
    assert "run make up" in result.stderr
    services = manifests.load_compose_services(clone)
    secrets = {
        services["redis"]["command"][-1],
        services["grafana"]["environment"]["GF_SECURITY_ADMIN_PASSWORD"],
        services["serve"]["environment"]["COCLICK_TOKEN"],
    }
    assert [len(secret) for secret in secrets] == [48] * 3
    assert (clone / ".env").stat().st_mode & 0o077 == 0
    assert manifests.load_compose_services(clone) == services


def test_compose_services_have_pinned_images_health_checks_and_loopback_ports(clone):
    for name, service in manifests.load_compose_services(clone).items():
        assert name == "demo" or service["healthcheck"]["test"]
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}
        if "build" not in service:
            assert re.search(r":v?\d+\.\d+\.\d+", service["image"])
            assert "volume" in {volume["type"] for volume in service["volumes"]}


def test_user_settings_apply_to_workers_but_not_demo(clone):
    (clone / "config").mkdir()
    (clone / "config/coclick.env").write_text("COCLICK_KAFKA=ours:9092\n")
    services = manifests.load_compose_services(clone)
    kafka = {
        name: service.get("environment", {}).get("COCLICK_KAFKA")
        for name, service in services.items()
    }
    assert {kafka[name] for name in ("ingest", "learn", "retag", "serve")} == {"ours:9092"}
    assert kafka["demo"] == "kafka:19092"


def test_kubernetes_objects_follow_its_schemas_and_name_real_commands_and_settings():
    objects = manifests.load_kubernetes_objects()
    for manifest in objects:
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    (settings,) = (manifest["data"] for manifest in objects if manifest["kind"] == "ConfigMap")
    pods = [
        manifest["spec"]["template"]["spec"]
        for manifest in objects
        if manifest["kind"] == "Deployment"
    ]
    containers = {pod["containers"][0]["args"][0]: pod["containers"][0] for pod in pods}
    assert containers.keys() == {"ingest", "learn", "retag", "serve"}
    assert all(pod["securityContext"]["runAsNonRoot"] for pod in pods)
    for command, container in containers.items():
        (address,), (port,) = container["env"], container["ports"]
        assert {*settings, address["name"]} <= get_environment_variables(command)
        assert address["value"] == f"*:{port['containerPort']}"
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert container[probe]["httpGet"]["port"] == port["name"]
        assert container["resources"]["limits"]["memory"]


@pytest.mark.parametrize(
    "check", ["check config compose.yml local.yml", "test rules alerts.test.yml"]
)
def test_promtool_passes(check):
    result = manifests.run_command(
        PROMETHEUS, require_program("promtool", debian="prometheus"), *check.split()
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_firing_test_and_runbook_entry():
    (group,) = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
    alerts = {rule["alert"]: rule["annotations"] for rule in group["rules"] if "alert" in rule}
    cases = yaml.safe_load((PROMETHEUS / "alerts.test.yml").read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == alerts.keys()
    runbook = (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"^### (Coclick\w+)$", runbook, re.MULTILINE)) == alerts.keys()
    for name, annotations in alerts.items():
        assert annotations["runbook"] == f"docs/monitoring.md#{name.lower()}"


def test_the_provisioned_dashboard_is_what_grafanas_sdk_builds():
    built = subprocess.check_output([sys.executable, ROOT / "deploy/grafana/dashboard.py"])
    provisioned = (PROVISIONING / "dashboards/coclick.json").read_text()
    assert json.loads(provisioned) == json.loads(built), "run `make generated`"

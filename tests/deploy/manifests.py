"""Rendering of the deployment files with Compose and kustomize.

Neither needs a container engine.
"""

import json
import os
import shutil
import subprocess

import yaml

from tests.support.data import ROOT
from tests.support.programs import require_program


def copy_deployment_files(directory):
    """Copy the deployment files as in a fresh clone, without the developer's .env and config/."""
    for name in ("Makefile", "docker-compose.yml"):
        shutil.copy(ROOT / name, directory)
    shutil.copytree(ROOT / "deploy", directory / "deploy")
    return directory


def run_command(directory, *command):
    env = {"PATH": os.environ["PATH"], "HOME": str(directory)}
    return subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)


def run_compose_config(directory):
    compose = require_program("docker-compose", conda="docker-compose")
    return run_command(directory, compose, "--profile", "demo", "config", "--format", "json")


def load_compose_services(directory):
    """Return the rendered services, with secrets generated as by `make up`."""
    run_command(directory, "make", ".env").check_returncode()
    result = run_compose_config(directory)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def load_kubernetes_objects():
    result = run_command(
        ROOT, require_program("kustomize", conda="kustomize"), "build", "deploy/kubernetes"
    )
    assert (result.returncode, result.stderr) == (0, "")
    return list(yaml.safe_load_all(result.stdout))

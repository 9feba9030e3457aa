"""Dependencies resolve to wheels on every platform. `make lowest` tests the lowest versions."""

import os
import subprocess

import pytest
from uv import find_uv_bin

from tests.support.data import ROOT

pytestmark = pytest.mark.slow
PYTHON = (ROOT / ".python-version").read_text().strip()
PLATFORMS = [
    "aarch64-apple-darwin",
    "aarch64-manylinux_2_28",
    "x86_64-manylinux_2_28",
]


def resolve_requirements(*options):
    command = [find_uv_bin(), "pip", "compile", "--only-binary", ":all:", "--no-annotate", *options]
    env = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "15.0", "UV_PYTHON_DOWNLOADS": "never"}
    result = subprocess.run(
        [*command, "pyproject.toml"], cwd=ROOT, env=env, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return {line for line in result.stdout.splitlines() if not line.startswith("#")}


@pytest.mark.parametrize("platform", PLATFORMS)
def test_every_package_is_pinned_to_a_version_with_a_wheel(platform):
    lock = ROOT / "requirements-dev.txt"
    target_options = "--python-platform", platform, "--python-version", PYTHON
    requirements = resolve_requirements("--extra", "dev", "--constraint", lock, *target_options)
    assert requirements <= {line.partition(" ;")[0] for line in lock.read_text().splitlines()}


def test_lowest_allowed_versions_are_compatible():
    lowest = "--resolution", "lowest-direct", "--python-version", PYTHON
    assert "numpy==2.3.2" in resolve_requirements("--extra", "msk", "--extra", "registry", *lowest)

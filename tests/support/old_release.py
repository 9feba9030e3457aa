"""Extract an earlier release from the git history, for the upgrade tests."""

import io
import subprocess
import tarfile

import pytest

from tests.support.data import ROOT

_COMMITS = {"0.1.0": "0c862d4", "0.2.0": "604e905"}


def extract_old_release(directory, version="0.1.0"):
    """Extract the release and return the environment variables that make `coclick` run it."""
    release_directory = directory / f"release-{version}"
    if not release_directory.exists():
        command = ["git", "archive", _COMMITS[version], "stream", "workers"]
        if (process := subprocess.run(command, cwd=ROOT, capture_output=True)).returncode:
            pytest.skip(f"needs commit {_COMMITS[version]} in the repository's history")
        with tarfile.open(fileobj=io.BytesIO(process.stdout)) as archive:
            archive.extractall(release_directory, filter="data")
    return {"PYTHONPATH": f"{release_directory / 'stream'}:{release_directory / 'workers'}"}

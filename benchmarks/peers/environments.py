"""Virtual environments for peers that have no wheel for coclick's Python version."""

import subprocess
import sys
from pathlib import Path

from tests.support.data import ROOT


class PeerUnavailableError(Exception):
    """The peer cannot be installed on this machine, so its comparison is skipped."""


def create_environment(name: str, requirement: str, python_versions: str) -> Path:
    """Install `requirement` from wheels into `.venv/<name>`, and return that environment's Python.

    `python_versions` is a version specifier, which an installed interpreter must match.
    """
    directory = ROOT / ".venv" / name
    for arguments in (
        ["venv", "--clear", "--no-python-downloads", "--python", python_versions, directory],
        ["pip", "install", "--only-binary", ":all:", "--python", directory, requirement],
    ):
        command = [sys.executable, "-m", "uv", "--quiet", *arguments]
        if (process := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise PeerUnavailableError(
                f"cannot install {requirement} from wheels under Python {python_versions}:"
                f" {' '.join(process.stderr.split())}"
            )
    return directory / "bin" / "python"

"""Run the `coclick` command in a subprocess, and poll for conditions."""

import os
import subprocess
import sys
import time
from contextlib import suppress

from coclick.errors import UnavailableError
from tests.support.data import parse_results

COMMAND = [sys.executable, "-m", "coclick_workers"]


def build_environment(**variables):
    """Return `os.environ` plus `variables`, without inherited COCLICK_* settings or a cache."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("COCLICK_")
    }
    variables.setdefault("COCLICK_CACHE", "none")
    return inherited | {name: str(value) for name, value in variables.items()}


def run_coclick(*arguments, env=None, check=True, input=None, timeout=600):
    process = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=build_environment(**env or {}),
        input=input,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not check or process.returncode == 0, process.stderr
    return process


def run_expecting_error(*arguments, **options):
    """Assert that the command exits with 1 and no traceback. Return the last line of stderr."""
    process = run_coclick(*arguments, check=False, **options)
    assert process.returncode == 1, process.stderr
    assert "Traceback" not in process.stderr
    return process.stderr.splitlines()[-1]


def run_tag(*arguments, **options):
    """Run `coclick tag` and return its results by video id."""
    return parse_results(run_coclick("tag", *arguments, **options).stdout)


def wait_until(condition, timeout=90):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition still false after {timeout} s"
        time.sleep(0.1)
    return value


def ignore_unavailable(function):
    """Return `function()`, or None if it raises `UnavailableError`."""
    with suppress(UnavailableError):
        return function()

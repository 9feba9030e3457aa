"""Locate the programs that local servers need, installing missing ones into a cache."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "coclick"
POM = Path(__file__).with_name("pom.xml")


class MissingProgramError(Exception):
    """A program is missing and cannot be installed. The message says how to install it."""


def find_program(name: str, *, debian: str | None = None, conda: str | None = None) -> str:
    """Return the path of `name` on PATH, installing it from conda-forge or Debian (as root)."""
    prefix = CACHE_DIRECTORY / "conda" / name
    search_path = f"{os.environ['PATH']}{os.pathsep}{prefix / 'bin'}"
    installers = []
    if conda and shutil.which("micromamba"):
        create = ["micromamba", "create", "-y", "-p", str(prefix), "--override-channels"]
        installers.append([[*create, "-c", "conda-forge", conda]])
    if debian and shutil.which("apt-get") and os.geteuid() == 0:
        install = ["apt-get", "install", "-y", "--no-install-recommends", debian]
        installers.append([["apt-get", "update"], install])
    while not (path := shutil.which(name, path=search_path)):
        if not installers:
            install_commands = [f"`apt-get install {debian}`"] if debian else []
            install_commands += [f"`micromamba install -c conda-forge {conda}`"] if conda else []
            raise MissingProgramError(
                f"{name} is not on PATH: install it with {' or '.join(install_commands)}"
            )
        with _hold_install_lock():
            for command in [] if shutil.which(name, path=search_path) else installers.pop(0):
                _run_command(command)
    return path


def find_java() -> str:
    return find_program("java", debian="default-jre-headless")


def get_kafka_classpath(version: str = "") -> str:
    """Return the broker's classpath, fetching its jars once. pom.xml has the default version."""
    digest = hashlib.sha256(POM.read_bytes() + version.encode()).hexdigest()[:12]
    jar_directory = CACHE_DIRECTORY / f"kafka-{digest}"
    if not jar_directory.is_dir():
        maven_command = [find_program("mvn", debian="maven"), "-B", "-q", "-f", str(POM)]
        maven_command += [f"-Dkafka.version={version}"] if version else []
        with (
            _hold_install_lock(),
            tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as temp_directory,
        ):
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={temp_directory}/jars"]
            if (result := _run_command([*maven_command, *goal])).returncode:
                raise MissingProgramError(f"Maven could not fetch Kafka's jars:\n{result.stdout}")
            if not jar_directory.is_dir():
                Path(temp_directory, "jars").rename(jar_directory)
    return f"{jar_directory}/*"


@contextmanager
def _hold_install_lock() -> Iterator[None]:
    """Hold a file lock, so that parallel test processes do not run installers concurrently."""
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with (CACHE_DIRECTORY / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _run_command(command: list[str]) -> subprocess.CompletedProcess[str]:
    print("running:", *command, file=sys.stderr)
    return subprocess.run(
        command,
        env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )

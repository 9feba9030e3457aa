"""The `coclick` command: installation, signals, missing inputs and configuration precedence."""

import os
import signal
import subprocess
import sys
import sysconfig
from functools import partial

import pytest

from servers import reserve_free_port
from tests.support.cli import (
    COMMAND,
    build_environment,
    run_coclick,
    run_expecting_error,
    wait_until,
)
from tests.support.data import ROOT, parse_results


def run_process(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_help_imports_no_heavy_library():
    import_log = run_coclick("--help", env={"PYTHONPROFILEIMPORTTIME": 1}).stderr
    names = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "click" in names
    assert not names & {"numpy", "scipy", "numba", "faiss", "pyarrow", "kafka", "redis", "pydantic"}


@pytest.mark.slow
def test_wheel_runs_outside_the_checkout(tmp_path, sample_files):
    run_process(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    [wheel], target = tmp_path.glob("*.whl"), tmp_path / "installed"
    run_process(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", target, wheel
    )
    # With -S the editable install is not importable; PYTHONPATH supplies the dependencies.
    path = os.pathsep.join([str(target), sysconfig.get_path("purelib")])
    command = [sys.executable, "-S", target / "bin" / "coclick"]
    options = {"cwd": tmp_path, "env": build_environment(PYTHONPATH=path)}
    assert "synthetic" in run_process(*command, "demo", **options).lower()
    assert parse_results(run_process(*command, "tag", *sample_files, **options))
    run_process(sys.executable, "-S", "-c", "import coclick.store.backends.redis", **options)


def test_missing_file_prints_a_one_line_error():
    assert run_expecting_error("tag", "--clicks", "nowhere.csv") == (
        "coclick: there is no file nowhere.csv: check the path"
    )


@pytest.mark.parametrize(("setting", "address"), [("KAFKA", "{}"), ("REDIS", "redis://{}")])
def test_unreachable_server_error_names_its_setting(cluster, setting, address):
    unreachable = {f"COCLICK_{setting}": address.format(f"127.0.0.1:{reserve_free_port()}")}
    assert f"COCLICK_{setting}" in run_expecting_error("status", env=cluster.env | unreachable)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_preserves_the_previous_output(tmp_path, sample_files, signal_number):
    (output := tmp_path / "tags.jsonl").write_text("earlier")
    command = [*COMMAND, "tag", *sample_files, "--output", output]
    # Under a background job, SIGINT would be inherited as ignored.
    reset_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=build_environment(), preexec_fn=reset_sigint
    )
    wait_until(lambda: len(list(tmp_path.iterdir())) > 1)
    process.send_signal(signal_number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_workers_stop_cleanly_on_sigint(cluster):
    worker = cluster.start_process("run")
    worker.wait_for_log("(?s)(started.*){3}")
    worker.popen.send_signal(signal.SIGINT)
    assert worker.popen.wait(60) == 0
    assert worker.output.count("stopped") == 3


def test_flags_override_environment_variables_which_override_the_config_file(tmp_path):
    (clicks := tmp_path / "clicks.csv").write_text("a,b,c,query\n1,2,3,q\n")
    (config := tmp_path / "coclick.toml").write_text('method = "coclick+wn"\nfield = ["video=a"]\n')
    variable = {"COCLICK_FIELD": "video=b"}
    for flags, env, video in (
        ([], {}, "1"),
        ([], variable, "2"),
        (["--field=video=c"], variable, "3"),
    ):
        process = run_coclick("tag", "--clicks", clicks, "--config", config, *flags, env=env)
        assert list(parse_results(process.stdout)) == [video]

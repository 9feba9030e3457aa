"""Run the examples of docs/inputs.md verbatim."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from coclick.formats.parsing.fields import CLICK_FIELDS, VIDEO_FIELDS
from coclick.formats.readers.row_schema import normalize_column_name
from coclick_workers.cli import coclick, options
from tests.support.cli import build_environment
from tests.support.data import ROOT, get_added_tags, parse_results

PAGE = (ROOT / "docs" / "inputs.md").read_text("utf-8")
FILES = dict(re.findall(r"```\w+ file=(\S+)\n(.*?)```", PAGE, re.DOTALL))
EXAMPLES = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)


def run_example_command(command):
    if command.startswith("coclick"):
        result = CliRunner().invoke(coclick, shlex.split(command)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result.stdout
    env = build_environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return subprocess.check_output(command, shell=True, env=env, text=True)


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example_tags_the_second_video(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "configure_logging", lambda *_: None)
    for name, text in FILES.items():
        Path(name).write_text(text, "utf-8")
    outputs = [output for output in map(run_example_command, example.splitlines()) if output]
    assert len(outputs) == example.count("coclick tag")
    for results in map(parse_results, outputs):
        assert [video[-2:] for video in results] == ["v1", "v2"]
        assert "halo" in get_added_tags(results[max(results)])


def test_every_file_is_in_an_example():
    assert [name for name in FILES if name not in "".join(EXAMPLES)] == []


@pytest.mark.parametrize(("kind", "fields"), [("Click", CLICK_FIELDS), ("Video", VIDEO_FIELDS)])
def test_documented_field_aliases_match_the_code(kind, fields):
    table = PAGE.partition(f"| {kind} field |")[2].partition("\n\n")[0]
    documented = {
        field: [normalize_column_name(name) for name in re.findall(r"`(\w+)`", alias_cell)]
        for field_cell, alias_cell in re.findall(r"^\| (`.*?) \|(.*?)\|", table, re.MULTILINE)
        for field in re.findall(r"`(\w+)`", field_cell)
    }
    assert documented == {name: field.aliases.split() for name, field in fields.items()}

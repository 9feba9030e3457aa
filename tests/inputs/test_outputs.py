"""Table output from the commands and from `coclick.tag`."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import coclick
from tests.support import cli
from tests.support.data import ROOT

VIDEOS = [
    {"id": 1, "title": "=Starter", "tags": ["rye"], "length": 1.5},
    {"id": 2, "title": "Façonner", "tags": None, "length": None},
]
CLICKS = [{"query": "bread", "doc": 1}, {"query": "bread", "doc": 2}, {"query": "x", "doc": None}]
SETTINGS = {"method": "coclick+wn", "field": {"clicks.video": "doc"}}
EXPECTED_ROWS = [
    {"video": "1", "title": "=Starter", "tag": "rye", "confidence": None, "given": True},
    {"video": "2", "title": "Façonner", "tag": "rye", "confidence": None, "given": False},
]


@pytest.mark.parametrize(
    "make_table",
    [
        list,
        iter,
        pa.Table.from_pylist,
        pd.DataFrame,
        lambda rows: pa.Table.from_pylist(rows).to_pandas(),
        lambda rows: pd.DataFrame(rows).convert_dtypes().set_index(next(iter(rows[0]))),
        lambda rows: pd.DataFrame(rows).to_dict("records"),
        pl.DataFrame,
        lambda rows: pl.DataFrame(rows).with_columns(pl.col(pl.String).cast(pl.Categorical)),
        lambda rows: [rows[:1], pl.DataFrame(rows[1:])],
    ],
)
def test_tag_accepts_every_table_type(make_table):
    assert (
        coclick.tag(make_table(VIDEOS), make_table(CLICKS), **SETTINGS).to_pylist() == EXPECTED_ROWS
    )


def test_function_and_command_agree_with_the_default_method(sample_files, tmp_path):
    cli.run_coclick("tag", *sample_files, "--top", 3, "--output", tmp_path / "tags.parquet")
    table = coclick.tag(videos=sample_files[1], clicks=[str(sample_files[3])], top=3)
    assert table.equals(parquet.read_table(tmp_path / "tags.parquet"))
    assert {row["given"] for row in table.to_pylist()} == {True, False}


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ({"min_score": 2}, "min-score.*not in the range"),
        ({"top": 2.5}, "not a valid integer"),
        ({"method": "magic"}, "'magic' is not one of"),
        ({"mni_score": 0}, "unknown setting, mni_score"),
        ({"kafka": "localhost"}, "unknown setting, kafka"),
        ({"encoding": "klingon"}, "unknown --encoding"),
        ({"videos": {"id": [1]}}, "videos must be a path"),
        ({"videos": "absent.csv"}, "cannot read absent.csv"),
        ({"videos": None}, "nothing to read"),
    ],
)
def test_invalid_arguments_raise_a_descriptive_error(arguments, expected_error):
    with pytest.raises(coclick.CoclickError, match=expected_error):
        coclick.tag(**{"videos": VIDEOS} | arguments)


def test_the_example_in_the_manual_adds_its_tag():
    page, namespace = (ROOT / "docs" / "consuming.md").read_text("utf-8"), {}
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], namespace)
    assert namespace["table"].select(["video", "tag"]).to_pylist()[1] == {
        "video": "v2",
        "tag": "halo",
    }


def test_importing_the_library_imports_nothing_heavy():
    code = "import coclick, sys; print({'numpy', 'pyarrow', 'coclick_workers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_export_writes_a_csv_with_titles(cluster, tmp_path):
    cluster.start_process(
        "run", "--method", "coclick+wn", "--field", "clicks.video=doc"
    ).wait_for_log("started")
    cluster.produce_rows("videos", VIDEOS)
    cluster.produce_rows("clicks", CLICKS)
    cluster.get_status("--wait")
    cluster.run_command("export", "--output", path := tmp_path / "tags.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert rows[1:] == [
        ["1", "'=Starter", "rye", "", "true"],
        ["2", "Façonner", "rye", "", "false"],
    ]


def test_unsupported_output_format_is_rejected_before_reading_input(tmp_path):
    assert "end its name in .csv" in cli.run_expecting_error(
        "tag", "--output", tmp_path / "tags.xlsx"
    )


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("video_count", [1, 500])
def test_full_disk_on_stdout_gives_a_one_line_error(video_count):
    rows = msgspec.json.encode([{"id": number, "tags": "a"} for number in range(video_count)])
    with Path("/dev/full").open("wb") as full:
        process = subprocess.run(
            [*cli.COMMAND, "tag", "--videos", "-", "--method", "coclick+wn"],
            input=rows.decode(),
            text=True,
            env=cli.build_environment(),
            stdout=full,
            stderr=subprocess.PIPE,
        )
    assert process.returncode == 1
    assert process.stderr.splitlines()[1:] == [
        "coclick: cannot write the output (No space left on device): free some disk space"
    ]

"""The file in which `tag --serve` saves verdicts."""

import gzip
import os

import pytest

from coclick.errors import CoclickError
from coclick.events.records import Verdict
from coclick_workers.config.settings import Settings
from coclick_workers.files.inputs.sources import open_sources
from coclick_workers.files.outputs.verdicts import VerdictFile

EXISTING_VERDICT = Verdict("v1", "café", "accept")
NEW_VERDICTS = [
    Verdict("-Ab_007", '=1+1, "so"; on', "reject", "Zoë", confidence=0.25, sampled=True),
    Verdict("007", "東京", "clear"),
]
JSON_LINE = '{"video": "v1", "tag": "café", "verdict": "accept", "note": "mine"}'
FILE_CONTENTS = {
    "unfinished.jsonl": JSON_LINE,
    "windows.json": f"\ufeff{JSON_LINE}\r\n",
    "plain.csv": "video,tag,verdict\nv1,café,accept",
    "excel.csv": "\ufeffDecision;Note;Video ID;Tag\r\naccept;mine;v1;café\r\n",
    "tabs.tsv": "video\ttag\tverdict\teditor\nv1\tcafé\taccept\t\n",
}


def read_verdicts(path, settings=None):
    with open_sources(settings or Settings(), [], [], [path]) as [source]:
        return list(source)


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_append_preserves_file_format_and_content(tmp_path, name):
    (path := tmp_path / name).write_bytes(FILE_CONTENTS[name].encode())
    file = VerdictFile(path, Settings())
    assert path.read_bytes() == FILE_CONTENTS[name].encode()
    for verdict in NEW_VERDICTS:
        file.add([verdict])
    assert read_verdicts(path) == [EXISTING_VERDICT, *NEW_VERDICTS]
    assert all(line in path.read_text() for line in FILE_CONTENTS[name].splitlines())


@pytest.mark.parametrize("name", ["new.jsonl", "new.csv", "new.tsv"])
@pytest.mark.parametrize(
    "settings", [Settings(), Settings(field=("video=clip",), where=("type=click",))]
)
def test_new_file_is_readable_with_any_input_settings(tmp_path, name, settings):
    VerdictFile(path := tmp_path / name, settings)
    assert read_verdicts(path, settings) == []
    VerdictFile(path, settings).add(NEW_VERDICTS)
    assert read_verdicts(path, settings) == NEW_VERDICTS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("array.json", f"[\n{JSON_LINE}\n]".encode()),
        ("packed.jsonl.gz", gzip.compress(JSON_LINE.encode(), mtime=0)),
        ("table.txt", FILE_CONTENTS["plain.csv"].encode()),
        ("wide.csv", FILE_CONTENTS["plain.csv"].encode("utf-16")),
        ("titled.csv", f"Monday's verdicts\n{FILE_CONTENTS['plain.csv']}".encode()),
    ],
)
def test_unsupported_file_is_rejected_unmodified(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(CoclickError, match="give another --verdicts after it"):
        VerdictFile(path, Settings())
    assert path.read_bytes() == content


def test_file_encoding_is_preserved_and_unencodable_text_rejected(tmp_path):
    (path := tmp_path / "excel.csv").write_bytes(FILE_CONTENTS["plain.csv"].encode("cp1252"))
    file = VerdictFile(path, settings := Settings(encoding="cp1252"))
    file.add(NEW_VERDICTS[:1])
    with pytest.raises(CoclickError, match="encoding"):
        file.add(NEW_VERDICTS[1:])
    assert read_verdicts(path, settings) == [EXISTING_VERDICT, NEW_VERDICTS[0]]


def test_full_disk_leaves_no_partial_line(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    (file := VerdictFile(path := tmp_path / "verdicts.jsonl", Settings())).add([EXISTING_VERDICT])
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(CoclickError, match="No space"):
        file.add(NEW_VERDICTS)
    assert read_verdicts(path) == [EXISTING_VERDICT]

import mmap
import os
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from coclick.arrays import mapped
from coclick.arrays.ragged import RaggedArray, ensure_capacity
from coclick.arrays.slots import SlotTable
from coclick.arrays.strings import StringColumn


@dataclass
class ArrayOwner(mapped.Remappable):
    array: np.ndarray

    def remap_arrays(self, remap):
        self.array = remap(self.array)


def save(path, contents, shared=()):
    with path.open("wb+") as file:
        mapped.save(file, "fingerprint", contents, shared, lambda: None)


def load(path, fingerprint="fingerprint", shared=()):
    with path.open("rb") as file:
        return mapped.load(file, fingerprint, shared)


def is_mapped(array):
    while isinstance(array, np.ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return isinstance(array, mmap.mmap)


@pytest.mark.parametrize(
    "array",
    [
        np.zeros(0),
        np.zeros((3, 0), np.int8),
        np.arange(600_000).reshape(-1, 3),
        np.arange(12.0).reshape(3, 4).T,
        np.arange(9)[::2],
        np.array([(1, True)], [("time", "i8"), ("used", "?")]),
        ensure_capacity(np.ones(3, bool), 5_000_000),
    ],
    ids=lambda array: f"{array.dtype} {array.shape}",
)
def test_the_saved_and_the_loaded_object_both_map_the_same_values(tmp_path, array):
    save(tmp_path / "file", saved := ArrayOwner(array))
    for owner in (saved, load(tmp_path / "file")):
        # numpy pickles a strided array in band.
        assert is_mapped(owner.array) == array.flags.forc
        assert owner.array.flags.writeable
        np.testing.assert_array_equal(owner.array, array, strict=True)


def test_a_strided_view_is_not_remapped_to_a_buffer_with_the_same_address_and_size(tmp_path):
    array = np.arange(8)
    save(tmp_path / "file", [array[:4], owner := ArrayOwner(array[::2])])
    assert owner.array.tolist() == [0, 2, 4, 6]


def test_the_containers_remap_all_their_arrays(tmp_path):
    (ragged := RaggedArray()).put(np.arange(2), [[1, 2], [3]])
    (table := SlotTable()).add([7, 8])
    save(tmp_path / "file", [ragged, table])
    attributes = [*vars(ragged).values(), *vars(table).values()]
    assert all(is_mapped(value) for value in attributes if isinstance(value, np.ndarray))
    assert table.add([8, 9]).tolist() == [1, 2]


def test_writing_to_a_mapped_array_changes_neither_the_file_nor_another_reader(tmp_path):
    (saved := RaggedArray()).put(np.arange(2), [[1, 2], [3]])
    save(tmp_path / "file", saved)
    loaded = load(tmp_path / "file")
    saved[0], loaded[1] = [7], [8, 9]
    rows = [[ragged[0], ragged[1]] for ragged in (saved, loaded, load(tmp_path / "file"))]
    assert rows == [[[7], [3]], [[1, 2], [8, 9]], [[1, 2], [3]]]


def test_a_replaced_string_is_not_written(tmp_path):
    titles = StringColumn()
    titles.put(np.arange(2), ["a secret title", "a lasting title"])
    titles.put(np.arange(1), [""])
    save(tmp_path / "file", titles)
    written = (tmp_path / "file").read_bytes()
    assert (b"secret" in written, b"lasting" in written) == (False, True)


def test_load_substitutes_its_own_shared_objects(tmp_path):
    save(tmp_path / "file", [old := SimpleNamespace(unpicklable=lambda: 0)], [old])
    assert load(tmp_path / "file", shared=[new := SimpleNamespace()])[0] is new


def test_a_truncated_or_corrupted_file_is_rejected_or_loads_unchanged(tmp_path):
    save(path := tmp_path / "file", {"numbers": np.arange(1, 9), "name": "halo"})
    data, rejected_count = path.read_bytes(), 0
    with pytest.raises(ValueError, match="other code"):
        load(path, "another fingerprint")
    for index in range(len(data)):
        for damaged in (data[:index], data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]):
            (path := tmp_path / f"{index}-{len(damaged)}").write_bytes(damaged)
            try:
                contents = load(path)
            except ValueError:
                rejected_count += 1
            else:
                assert (list(contents["numbers"]), contents["name"]) == ([*range(1, 9)], "halo")
    assert rejected_count > len(data)


def test_zeros_are_allocated_because_touching_a_hole_on_a_full_tmpfs_raises_sigbus(tmp_path):
    with (tmp_path / "zeros").open("wb+") as file:
        mapped.save(file, "", [np.zeros(2**22, np.uint8)], (), lambda: None)
        assert os.lseek(file.fileno(), 0, os.SEEK_HOLE) > 2**22

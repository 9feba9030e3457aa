"""Pickle files whose arrays are memory-mapped instead of read.

Arrays are stored as out-of-band buffers (pickle protocol 5). The operating system can evict their
pages at any time. The mapping is copy-on-write, so writing to an array never changes the file.

File layout: the aligned buffers, the pickle, and a `_Trailer` between its checksum and its length.
"""

import io
import mmap
import pickle
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from coclick.arrays.types import Array

_BLOCK_BYTES, _ALIGNMENT = 2**20, 64
_CHECKSUM_BYTES = _LENGTH_BYTES = 8

# Returns the memory-mapped copy of an array, or the array itself if the file has none.
type Remap = Callable[[Array], Array]


class Remappable:
    """Base class for owners of large arrays, which `save` replaces with memory-mapped copies."""

    def remap_arrays(self, remap: Remap) -> None:
        """Replace each large array that this object directly owns with `remap(array)`."""
        raise NotImplementedError


class _Trailer(msgspec.Struct, array_like=True):
    fingerprint: str
    # The `(start, end)` offsets of each out-of-band buffer.
    buffers: list[tuple[int, int]]
    # The `(start, end, checksum)` of each written block. The last is the pickle; gaps are zero.
    blocks: list[tuple[int, int, int]]


class _Pickler(pickle.Pickler):
    """Collects buffers and `Remappable` objects, and refers to shared objects by type."""

    def __init__(self, file: BinaryIO, shared: Iterable[object]) -> None:
        self.buffers: list[pickle.PickleBuffer] = []
        self.owners: list[Remappable] = []
        self._shared_types = set(map(type, shared))
        super().__init__(file, protocol=5, buffer_callback=self.buffers.append)

    def persistent_id(self, obj: Any) -> type | None:
        return type(obj) if type(obj) in self._shared_types else None

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Remappable):
            self.owners.append(obj)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, buffers: list[memoryview], shared: Iterable[object]) -> None:
        super().__init__(io.BytesIO(data), buffers=buffers)
        self._shared_by_type = {type(obj): obj for obj in shared}

    def persistent_load(self, shared_type: type) -> object:
        return self._shared_by_type[shared_type]


def save(
    file: BinaryIO,
    fingerprint: str,
    contents: object,
    shared: Iterable[object],
    on_progress: Callable[[], None],
) -> None:
    """Write `contents` to `file`, then free memory by remapping the `Remappable` objects in it.

    Objects of the same types as those in `shared` are not written: `load` substitutes its own.
    `on_progress` is called after each block.
    """
    pickler, trailer = _Pickler(pickled := io.BytesIO(), shared), _Trailer(fingerprint, [], [])
    pickler.dump(contents)

    def write_block(start: int, block: memoryview) -> None:
        file.seek(start)
        trailer.blocks.append((start, start + file.write(block), xxh3_64_intdigest(block)))
        on_progress()

    # File offsets by `(address, size)`. `pickler.buffers` keeps the addresses valid.
    offsets: dict[tuple[int, int], int] = {}
    offset = 0
    for buffer in pickler.buffers:
        data = np.frombuffer(buffer.raw(), np.uint8)
        for start in range(0, len(data), _BLOCK_BYTES):
            # Zeros are written too. On tmpfs, touching a mapped hole allocates a page, and raises
            # SIGBUS if the file system is full.
            write_block(offset + start, data[start : start + _BLOCK_BYTES].data)
        trailer.buffers.append((offset, offset + len(data)))
        offsets[data.ctypes.data, len(data)] = offset
        offset += len(data) + _ALIGNMENT - len(data) % _ALIGNMENT
    write_block(offset, pickled.getbuffer())
    encoded = msgspec.msgpack.encode(trailer)
    file.write(xxh3_64_intdigest(encoded).to_bytes(_CHECKSUM_BYTES) + encoded)
    file.write(len(encoded).to_bytes(_LENGTH_BYTES))
    file.flush()

    memory = _map_file(file)

    def remap(array: Array) -> Array:
        start = offsets.get((array.ctypes.data, array.nbytes))
        if start is None or not array.flags.forc:
            return array
        return np.ndarray(array.shape, array.dtype, memory, start, array.strides)

    for owner in pickler.owners:
        owner.remap_arrays(remap)


def load(file: BinaryIO, fingerprint: str, shared: Iterable[object]) -> Any:
    """Return the saved contents, with every contiguous array memory-mapped.

    Raise `ValueError` if `file` is corrupt or has a different `fingerprint`. Unpickling runs code,
    so `file` must be trusted.
    """
    memory = _map_file(file)
    trailer = _read_trailer(memory)
    if trailer.fingerprint != fingerprint:
        raise ValueError("it was written by other code or with other settings")
    for start, end, checksum in trailer.blocks:
        # Reading is much faster than faulting in each mapped page.
        file.seek(start)
        if xxh3_64_intdigest(file.read(end - start)) != checksum:
            raise ValueError("it is damaged")
    buffers = [memoryview(memory)[start:end] for start, end in trailer.buffers]
    start, end, _ = trailer.blocks[-1]
    return _Unpickler(memory[start:end], buffers, shared).load()


def _read_trailer(memory: mmap.mmap) -> _Trailer:
    end = len(memory) - _LENGTH_BYTES
    start = end - int.from_bytes(memory[end:])
    if start < _CHECKSUM_BYTES:
        raise ValueError("it is damaged")
    encoded, checksum = memory[start:end], int.from_bytes(memory[start - _CHECKSUM_BYTES : start])
    if xxh3_64_intdigest(encoded) != checksum:
        raise ValueError("it is damaged")
    return msgspec.msgpack.decode(encoded, type=_Trailer)


def _map_file(file: BinaryIO) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)

"""Lookahead and transcoding for byte streams that may not be seekable."""

import codecs
import io
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO

HEAD_BYTES = 2**16


class _ChunkStream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._pending_chunks, self._remainder = filter(None, chunks), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        chunk = self._remainder or next(self._pending_chunks, b"")
        size = min(len(buffer), len(chunk))
        buffer[:size], self._remainder = chunk[:size], chunk[size:]
        return size


def _iter_chunks(stream: IO[bytes] | io.BufferedIOBase) -> Iterator[bytes]:
    return iter(partial(stream.read, HEAD_BYTES), b"")


def peek(stream: IO[bytes] | io.BufferedIOBase) -> tuple[bytes, IO[bytes]]:
    """Return the first `HEAD_BYTES` of `stream`, and a replacement stream that includes them."""
    head = stream.read(HEAD_BYTES)
    return head, io.BufferedReader(_ChunkStream(chain([head], _iter_chunks(stream))), HEAD_BYTES)


def transcode_to_utf8(stream: IO[bytes], encoding: str) -> IO[bytes]:
    text = codecs.iterdecode(_iter_chunks(stream), encoding)
    return io.BufferedReader(_ChunkStream(codecs.iterencode(text, "utf-8")))

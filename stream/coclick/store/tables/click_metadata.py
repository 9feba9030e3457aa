"""Click metadata: the title, description and tags that click rows give for their video.

The longest version is stored for each video, with the hashes of two of the clicks that supplied it.
It is erased only when both are, so erasing one user does not remove what others supplied too.
"""

from collections.abc import Collection, Iterator, Mapping

import msgspec
from xxhash import xxh32_intdigest

from coclick.catalogue.tag_identity import normalize_spelling
from coclick.events.identity import hash_video_id
from coclick.events.records import Video
from coclick.store.primitives import (
    MAX_VERSION_PART,
    VERSION_BYTES,
    Operation,
    Precondition,
    Set,
    SetIfNewer,
    Store,
    WriteBatch,
    encode_version,
    scan_pages,
)
from coclick.store.tables.rules import Rules

# Of the clicks that supplied the metadata, `TABLE` keeps the greatest hash, `_MIN_TABLE` the least.
TABLE, _MIN_TABLE = "hints", "hints.least"
# A context key is truncated to fit one 48-bit part of a version.
_CONTEXT_SHIFT = 15
# The context and the visitor of a click.
ClickProvenance = tuple[int, int]


class ClickMetadata(msgspec.Struct, frozen=True, array_like=True):
    video: Video
    # The timestamp of its Kafka record.
    record_time: int = 0
    from_file: bool = True

    @classmethod
    def unpack(cls, value: bytes) -> ClickMetadata:
        return _decode(value[VERSION_BYTES:])

    def pack(self, provenance: ClickProvenance) -> bytes:
        return self._encode_version(provenance[0] >> _CONTEXT_SHIFT, provenance[1]) + _encode(self)

    def pack_inverted_version(self, provenance: ClickProvenance) -> bytes:
        """Return a version under which `SetIfNewer` keeps the least `provenance`."""
        context, visitor = provenance[0] >> _CONTEXT_SHIFT, provenance[1]
        return self._encode_version(MAX_VERSION_PART - context, MAX_VERSION_PART - visitor)

    def _encode_version(self, context: int, visitor: int) -> bytes:
        packed_video = _encode(self.video)
        return encode_version(
            self.from_file << 32 | len(packed_video),
            xxh32_intdigest(packed_video),
            context,
            visitor,
        )


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(ClickMetadata).decode


def put_metadata(
    writes: WriteBatch, provenances_by_metadata: Mapping[ClickMetadata, Collection[ClickProvenance]]
) -> None:
    keys = [hash_video_id(metadata.video.video) for metadata in provenances_by_metadata]
    values = [
        metadata.pack(max(provenances)) for metadata, provenances in provenances_by_metadata.items()
    ]
    writes.add_by_shard(SetIfNewer(TABLE, (), (), emit_change=True), keys, values)
    values = [
        metadata.pack_inverted_version(min(provenances))
        for metadata, provenances in provenances_by_metadata.items()
    ]
    writes.add_by_shard(SetIfNewer(_MIN_TABLE, (), ()), keys, values)


def build_delete_operations(fields: list[bytes]) -> list[Operation]:
    empty_values = [b""] * len(fields)
    return [
        Set(TABLE, fields, empty_values, emit_change=True),
        Set(_MIN_TABLE, fields, empty_values),
    ]


def erase_metadata(store: Store, shard: int, rules: Rules) -> Iterator[list[bytes]]:
    """Yield the fields of the videos whose metadata was erased, a page at a time."""
    contexts = {context >> _CONTEXT_SHIFT for context in rules.erased_contexts}

    def is_erased(value: bytes, xor_mask: int) -> bool:
        context, visitor = (
            int.from_bytes(value[offset : offset + 6]) ^ xor_mask for offset in (12, 18)
        )
        return context in contexts or visitor in rules.erased_visitors

    for page in scan_pages(store, shard, TABLE):
        candidates = [field for field, value in page.items() if is_erased(value, 0)]
        [min_versions] = store.get(_MIN_TABLE, [(shard, candidates)])
        pairs = zip(candidates, min_versions, strict=True)
        erased = [field for field, min_version in pairs if is_erased(min_version, MAX_VERSION_PART)]
        operation_lists = (
            [Precondition(TABLE, [field], [page[field]]), *build_delete_operations([field])]
            for field in erased
        )
        store.apply([(shard, operations) for operations in operation_lists])
        yield erased


def fill_missing_fields(video: Video, metadata: Video) -> Video:
    """Fill the empty fields of `video` from `metadata`.

    Click rows show tags of any origin, so they never override the catalogue.
    """
    tags = video.tags
    if not (tags or video.no_tags or video.auto_tags is not None):
        rejected = set(map(normalize_spelling, video.rejected_tags))
        tags = tuple(tag for tag in metadata.tags if normalize_spelling(tag) not in rejected)
    title, description = video.title or metadata.title, video.description or metadata.description
    return msgspec.structs.replace(video, title=title, description=description, tags=tags)

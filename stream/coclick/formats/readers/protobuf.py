"""Decoding of Protobuf messages to dictionaries, using only their file descriptors."""

import base64
import importlib
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

# Importing this adds Google's and Confluent's own types to the default pool.
import confluent_kafka.schema_registry.protobuf  # noqa: F401
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto


class ProtobufDecoder:
    """`files` maps names to file descriptors in base64. The record's own file is the last."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._pool, self._added_files = descriptor_pool.DescriptorPool(), set[str]()
        for name, encoded in files.items():
            # The registry serves the well-known types as source text, if at all.
            if not name.startswith(("google/", "confluent/")):
                self._file = FileDescriptorProto.FromString(base64.b64decode(encoded))
                self._file.name = name
                self._add_file(self._file)
        self._get_message_class = lru_cache(64)(self._find_message_class)

    def _add_file(self, file: Any) -> None:
        for name in file.dependency:
            if name not in self._added_files:
                # Importing a module of googleapis-common-protos adds it to the default pool.
                if match := re.fullmatch(r"(google/\w+/\w+)\.proto", name):
                    importlib.import_module(f"{match[1].replace('/', '.')}_pb2")
                descriptor = descriptor_pool.Default().FindFileByName(name).serialized_pb
                self._add_file(FileDescriptorProto.FromString(descriptor))
        self._pool.Add(file)
        self._added_files.add(file.name)

    def _find_message_class(self, indexes: tuple[int, ...]) -> Any:
        names, types = [self._file.package], self._file.message_type
        for index in indexes:
            names.append(types[index].name)
            types = types[index].nested_type
        descriptor = self._pool.FindMessageTypeByName(".".join(filter(None, names)))
        return message_factory.GetMessageClass(descriptor)

    def decode(self, indexes: tuple[int, ...], body: bytes) -> Any:
        """Decode `body` as the message type at path `indexes` in the record's file."""
        return _convert_message(self._get_message_class(indexes).FromString(body))


def _convert_message(message: Any) -> Any:
    if message.DESCRIPTOR.file.package == "google.protobuf":
        return json_format.MessageToDict(message)
    row = {field.name: _get_default(field) for field in message.DESCRIPTOR.fields}
    for field, value in message.ListFields():
        if field.message_type and field.message_type.GetOptions().map_entry:
            row[field.name] = {key: _convert_value(field, value[key]) for key in value}
        elif field.is_repeated:
            row[field.name] = [_convert_value(field, item) for item in value]
        else:
            row[field.name] = _convert_value(field, value)
    return row


def _get_default(field: Any) -> Any:
    """Return the value of an unset field: a bool's or an enum's default, but None for 0 or ''."""
    if field.is_repeated:
        return []
    is_significant = not field.has_presence and field.type in (field.TYPE_BOOL, field.TYPE_ENUM)
    return _convert_value(field, field.default_value) if is_significant else None


def _convert_value(field: Any, value: Any) -> Any:
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return _convert_message(value) if hasattr(value, "ListFields") else value

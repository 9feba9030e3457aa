"""Decoding of Avro, Protobuf and JSON Schema records. Requires the `registry` extra."""

import io
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import fastavro
import msgspec
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.serde import SchemaId

from coclick.errors import CoclickError, UnavailableError
from coclick.events.records import InvalidEventError, Reason
from coclick.formats.readers.protobuf import ProtobufDecoder

# The registry's error code for an unknown schema. A 404 from a proxy has no error code.
_SCHEMA_NOT_FOUND = 40403
type _Decoder = Callable[[bytes], Any]


class RegistryDecoder:
    def __init__(self, url: str) -> None:
        try:
            # Retries are left to the worker loop, which keeps the worker live while it waits.
            self._client = SchemaRegistryClient({"url": url, "timeout": 5, "max.retries": 0})
        except ValueError:
            raise CoclickError("--schema-registry must be an http or https URL") from None
        self._decoders: dict[int, _Decoder] = {}

    def decode(self, payload: bytes) -> Any:
        """Raise `InvalidEventError` for a bad record, `UnavailableError` for a registry failure."""
        schema_id = int.from_bytes(payload[1:5])
        try:
            if schema_id not in self._decoders:
                self._decoders[schema_id] = self._build_decoder(schema_id)
            return self._decoders[schema_id](payload)
        except InvalidEventError, UnavailableError:
            raise
        # The decoding libraries raise many exception types for malformed input.
        except Exception:
            raise InvalidEventError(
                Reason.UNDECODABLE, f"does not fit its schema, {schema_id}"
            ) from None

    def _build_decoder(self, schema_id: int) -> _Decoder:
        schema = self._call_registry(lambda: self._client.get_schema(schema_id))
        if schema.schema_type == "JSON":
            return lambda payload: msgspec.json.decode(payload[5:])
        if schema.schema_type == "PROTOBUF":
            # Request the file descriptor: by default the registry returns source text.
            schema = self._call_registry(
                lambda: self._client.get_schema(schema_id, fmt="serialized")
            )
            files = {
                **self._fetch_references(schema, "serialized"),
                "record.proto": schema.schema_str,
            }
            return _wrap_protobuf_decoder(ProtobufDecoder(files))
        named_schemas: dict[str, Any] = {}
        for text in self._fetch_references(schema, None).values():
            fastavro.parse_schema(json.loads(text), named_schemas)
        # fastavro retains references only for a record. One field has the encoding of its type.
        fields = [{"name": "value", "type": json.loads(schema.schema_str)}]
        wrapper = {"type": "record", "name": "CoclickWrapper", "fields": fields}
        parsed = fastavro.parse_schema(wrapper, named_schemas)
        return lambda payload: fastavro.schemaless_reader(io.BytesIO(payload[5:]), parsed)["value"]

    def _fetch_references(self, schema: Schema, schema_format: str | None) -> dict[str, str]:
        """Return the schemas that `schema` references transitively, in dependency order."""
        references: dict[str, str] = {}
        for reference in schema.references or ():
            fetch = partial(
                self._client.get_version, reference.subject, reference.version, True, schema_format
            )
            referenced = self._call_registry(fetch).schema
            references |= {
                **self._fetch_references(referenced, schema_format),
                reference.name: referenced.schema_str,
            }
        return references

    def _call_registry(self, request: Callable[[], Any]) -> Any:
        # The client's cache does not distinguish the formats of a schema.
        self._client.clear_caches()
        try:
            return request()
        except SchemaRegistryError as error:
            if error.error_code == _SCHEMA_NOT_FOUND:
                raise InvalidEventError(
                    Reason.UNDECODABLE, "its schema is not in the registry"
                ) from None
            cause = f"HTTP {error.http_status_code}"
        # Report only the exception type, because the message could contain the URL's password.
        except Exception as error:
            cause = type(error).__name__
        raise UnavailableError(f"the schema registry does not answer ({cause})")


def _wrap_protobuf_decoder(decoder: ProtobufDecoder) -> _Decoder:
    def decode(payload: bytes) -> Any:
        frame = SchemaId("PROTOBUF")
        body = frame.from_bytes(io.BytesIO(payload)).read()
        return decoder.decode(tuple(frame.message_indexes), body)

    return decode

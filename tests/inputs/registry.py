"""A fake schema registry HTTP API, and records encoded by Confluent's serializers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    timestamp_pb2,
)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        subject, schemas = self._split_path()[1], self.server.schemas
        if (subject, schema) not in schemas:
            schemas.append((subject, schema))
        self._send_schema(schemas.index((subject, schema)) + 1)

    def do_GET(self):
        subjects = [subject for subject, _ in self.server.schemas]
        match self._split_path():
            case _ if self.server.failure_status:
                self._send_json(self.server.failure_status, {})
            case ["schemas", "ids", schema_id] if 0 < int(schema_id) <= len(subjects):
                self._send_schema(int(schema_id))
            case ["subjects", subject, "versions", _] if subject in subjects:
                self._send_schema(subjects.index(subject) + 1)
            case _:
                self._send_json(404, {"error_code": 40403, "message": "Schema not found"})

    def _split_path(self):
        return [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]

    def _send_schema(self, schema_id):
        subject, schema = self.server.schemas[schema_id - 1]
        if schema.get("schemaType") == "PROTOBUF" and "format=serialized" not in self.path:
            schema = schema | {"schema": 'syntax = "proto3";'}
        self._send_json(200, schema | {"id": schema_id, "subject": subject, "version": 1})

    def _send_json(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class FakeRegistry(ThreadingHTTPServer):
    """Set `failure_status` to an HTTP status code to simulate an outage."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.schemas, self.failure_status = [], None
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._client = SchemaRegistryClient({"url": self.url})
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def encode_avro(self, schema, value, **referenced_schemas):
        for name, referenced_schema in referenced_schemas.items():
            self._client.register_schema(name, Schema(json.dumps(referenced_schema), "AVRO"))
        references = [SchemaReference(name, name, 1) for name in referenced_schemas]
        root_schema = Schema(json.dumps(schema), "AVRO", references)
        return _serialize(AvroSerializer(self._client, root_schema, conf=_SERIALIZER_CONFIG), value)

    def encode_json(self, schema, value):
        return _serialize(
            JSONSerializer(json.dumps(schema), self._client, conf=_SERIALIZER_CONFIG), value
        )

    def encode_protobuf(self, message):
        return _serialize(
            ProtobufSerializer(type(message), self._client, _SERIALIZER_CONFIG), message
        )


_SERIALIZER_CONFIG = {"subject.name.strategy.type": "TOPIC"}


def _serialize(serializer, value):
    return serializer(value, SerializationContext("site", MessageField.VALUE))


def make_avro_schema(name, /, **types):
    fields = [{"name": field, "type": field_type} for field, field_type in types.items()]
    return {"type": "record", "name": name, "fields": fields}


_PROTOS = [
    """name: "tag.proto" package: "site" syntax: "proto3"
    message_type { name: "Tag" field { name: "name" number: 1 type: TYPE_STRING } }""",
    """name: "events.proto" package: "site" syntax: "proto3"
    dependency: ["tag.proto", "google/protobuf/timestamp.proto"]
    message_type {
        name: "Video"
        field { name: "id" number: 1 type: TYPE_STRING }
        field { name: "tags" number: 2 type_name: ".site.Tag" label: LABEL_REPEATED }
        field { name: "visible" number: 3 type: TYPE_BOOL }
    }
    message_type {
        name: "Events"
        nested_type {
            name: "Click"
            field { name: "video_id" number: 1 type: TYPE_STRING }
            field { name: "query" number: 2 type: TYPE_STRING }
            field { name: "count" number: 3 type: TYPE_INT32 }
            field { name: "user_id" number: 4 type: TYPE_INT64 }
            field { name: "time" number: 5 type_name: ".google.protobuf.Timestamp" }
        }
    }""",
]
_POOL = descriptor_pool.DescriptorPool()
_POOL.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
for _text in _PROTOS:
    _POOL.Add(text_format.Parse(_text, descriptor_pb2.FileDescriptorProto()))
ProtoVideo, ProtoClick = (
    message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"site.{name}"))
    for name in ("Video", "Events.Click")
)

"""Records and replies in the forms that Debezium, schema registries and Redis 6.2 produce."""

import base64
import json
from contextlib import closing

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from kafka.errors import SaslAuthenticationFailedError
from redis.exceptions import ResponseError

from coclick.errors import CoclickError, UnavailableError
from coclick.events.records import Click, InvalidEventError, Video
from coclick.formats.parsing.parser import Parser
from coclick.formats.parsing.payloads import parse_record
from coclick.formats.readers.protobuf import ProtobufDecoder
from coclick.messaging.kafka.auth import create_aws_session
from coclick.messaging.kafka.connection import Connection
from coclick.store.backends.redis_client import _translate_error
from coclick_workers.config.parsers import build_parser
from coclick_workers.config.settings import Settings
from tests.inputs.registry import FakeRegistry, make_avro_schema


@pytest.mark.parametrize("mongo_id", [{"$oid": "12"}, {"$numberLong": "12"}, "12", 12])
def test_a_mongodb_tombstone_key_is_extended_json(mongo_id):
    key = json.dumps({"id": json.dumps(mongo_id)}).encode()
    assert parse_record(Parser("videos"), key, None) == [Video("12", deleted=True)]


@pytest.mark.parametrize("mappings", [[], ["video=video_id"]])
@pytest.mark.parametrize("blank", [None, "", 0])
def test_a_surrogate_key_deletes_no_video(mappings, blank):
    parser = Parser("videos", mappings)
    [error] = parser.parse({"op": "d", "before": {"id": 7, "video_id": blank}})
    assert "REPLICA IDENTITY FULL" in error.detail
    assert isinstance(parse_record(parser, b'{"id": 7}', None)[0], InvalidEventError)
    expected = [Video("abc", deleted=True)]
    assert parser.parse({"op": "d", "before": {"id": 7, "video_id": "abc"}}) == expected
    assert parse_record(parser, b'{"video_id": "abc"}', None) == expected


def test_a_connect_decimal_is_decoded_in_values_and_keys():
    name = "org.apache.kafka.connect.data.Decimal"
    schema = {"fields": [{"field": "id", "name": name, "parameters": {"scale": "0"}}]}
    record = json.dumps({"schema": schema, "payload": {"id": "AeJA"}}).encode()
    assert parse_record(Parser("videos"), None, record) == [Video("123456")]
    assert parse_record(Parser("videos"), record, None) == [Video("123456", deleted=True)]


def test_a_top_level_avro_union_of_references():
    with closing(FakeRegistry()) as registry:
        click_schema = make_avro_schema("Click", video="string", query="string")
        registry.schemas.append(("Click", {"schema": json.dumps(click_schema)}))
        references = [{"name": "Click", "subject": "Click", "version": 1}]
        registry.schemas.append(("site", {"schema": '["Click"]', "references": references}))
        parser = build_parser(Settings(schema_registry=registry.url), "clicks")
        # Schema id 2, union branch 0, and two length-prefixed strings.
        assert parse_record(parser, None, b"\0\0\0\0\2\0\4v1\6rye") == [Click("v1", "rye")]


@pytest.mark.parametrize("reply", ["OOM command not allowed", "READONLY You can't write"])
def test_a_wrapped_script_error_is_transient(reply):
    error = ResponseError(f"Error running script (call to f_06f7): @user_script:1: -{reply}")
    assert isinstance(_translate_error(error, "Redis"), UnavailableError)


def test_a_protobuf_schema_may_import_google_api():
    field = {"name": "id", "number": 1, "type": "TYPE_STRING"}
    file = FileDescriptorProto(
        dependency=["google/api/field_behavior.proto"],
        message_type=[{"name": "Video", "field": [field]}],
    )
    decoder = ProtobufDecoder({"record.proto": base64.b64encode(file.SerializeToString())})
    assert decoder.decode((0,), b"\n\2v1") == {"id": "v1"}


def test_the_role_session_name_defaults_to_a_constant(tmp_path, monkeypatch):
    (path := tmp_path / "config").write_text("[profile a]\n[profile b]\nrole_session_name = own\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(path))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "absent"))
    profiles = create_aws_session().full_config["profiles"]
    names = {name: profile["role_session_name"] for name, profile in profiles.items()}
    assert names == {"default": "coclick", "a": "coclick", "b": "own"}


def test_a_rejected_login_is_transient_after_a_successful_one():
    connection = Connection("broker:9092")
    for expected_type in (CoclickError, UnavailableError):
        with pytest.raises(CoclickError) as raised, connection.translate_errors():
            raise SaslAuthenticationFailedError
        assert raised.type is expected_type
        connection.create_client(dict)

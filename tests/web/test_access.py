"""Access control, listen address validation and security headers."""

import pytest

from coclick.errors import CoclickError
from coclick_workers.config.settings import Settings
from coclick_workers.web import access
from tests.support.cli import run_expecting_error
from tests.web.client import ApiClient, serve_pipeline
from tests.web.test_api import GET_REQUESTS

TOKEN = "correct-horse"


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"listen": "0.0.0.0:0"}, "set COCLICK_TOKEN"),
        ({"listen": "[::]:0"}, "set COCLICK_TOKEN"),
        ({"listen": "0:0", "token": ""}, "set COCLICK_TOKEN"),
        ({"listen": "127.0.0.1"}, "write HOST:PORT"),
        ({"listen": "127.0.0.1:0", "token": "two words"}, "without spaces"),
    ],
)
def test_unsafe_or_invalid_setting_is_rejected(settings, expected_message):
    with pytest.raises(CoclickError, match=expected_message) as error:
        access.open_listener(Settings(**settings))
    assert "two words" not in str(error.value)


def test_port_in_use_fails_before_any_work(tmp_path, sample_files):
    with access.open_listener(Settings(listen="127.0.0.1:0")) as listener:
        address, output = f"127.0.0.1:{listener.getsockname()[1]}", tmp_path / "tags.jsonl"
        error_text = run_expecting_error(
            "tag", *sample_files, "--output", output, "--serve", "--listen", address
        )
    assert f"cannot listen on {address}" in error_text
    assert not output.exists()


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9", 200),
        ("[::1]:8400", 200),
        ("127.0.0.1", 200),
        ("rebound.example", 403),
        ("127.0.0.1.rebound.example:8400", 403),
        ("localhost:80@rebound.example", 403),
        ("", 403),
    ],
)
def test_host_must_be_loopback_without_token(api, host, status):
    for path in ("/", "/api/status"):
        assert api.request(path, {"Host": host}).status == status


def test_token_is_required_on_every_api_route(small_pipeline):
    with serve_pipeline(small_pipeline, TOKEN) as api:
        anonymous_client = ApiClient(api.url)
        for name, parameters in GET_REQUESTS.items():
            assert api.get_json(name, **parameters)
            for authorization in ("", "Bearer ", f"Bearer {TOKEN}x", "Bearer é", f"Basic {TOKEN}"):
                headers = {"Authorization": authorization}
                response = anonymous_client.request(
                    f"/api/{name}", headers, token=TOKEN, **parameters
                )
                assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert anonymous_client.request("/healthz", {"Host": "coclick.example"}).body == b"ok\n"
        assert api.request("/api/status", {"Host": "coclick.example"}).status == 200


@pytest.mark.parametrize("path", ["/", "/app.js", "/api/status", "/nothing"])
def test_every_response_has_security_headers(api, path):
    headers = api.request(path).headers
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert (headers["X-Content-Type-Options"], headers["Cache-Control"]) == ("nosniff", "no-store")
    assert "Access-Control-Allow-Origin" not in headers

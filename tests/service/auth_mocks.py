"""Mocks of an OAuth issuer and of Amazon MSK's IAM authentication."""

import base64
import json
import select
import socket
import socketserver
import ssl
import struct
import threading
import time
from contextlib import contextmanager, suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler
from unittest.mock import patch
from urllib.parse import parse_qsl, unquote_plus

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.service.secured_servers import PASSWORD

AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "MADEUP",
    "AWS_SECRET_ACCESS_KEY": "made-up",
    "AWS_DEFAULT_REGION": "eu-west-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_HANDSHAKE, _AUTHENTICATE, _LOGIN_FAILED = 17, 36, 58


@contextmanager
def run_tcp_server(handler, port=0, **attributes):
    with socketserver.ThreadingTCPServer(("127.0.0.1", port), handler) as server:
        vars(server).update(attributes, daemon_threads=True, block_on_close=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class MockOAuthIssuer(BaseHTTPRequestHandler):
    """Issues unsigned tokens, which a default broker accepts.

    The server has `lifetime` and `forms`.
    """

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        basic = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        if list(map(unquote_plus, basic.split(":"))) != ["coclick", PASSWORD]:
            return self.send_error(401)
        self.server.forms.append(form)
        now, lifetime = time.time(), self.server.lifetime
        parts = {"alg": "none"}, {"sub": "coclick", "iat": now - 60, "exp": now + lifetime}, ""
        token = b".".join(
            base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") if part else b""
            for part in parts
        )
        self.send_response(200)
        self.end_headers()
        grant = {"access_token": token.decode(), "expires_in": str(lifetime)}
        return self.wfile.write(json.dumps(grant).encode())

    def log_message(self, *_):
        pass


class MockIamProxy(socketserver.BaseRequestHandler):
    """Terminates TLS, authenticates, then proxies.

    The server has `certificate` and `broker_port`.
    """

    def handle(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.server.certificate)
        with (
            suppress(OSError, struct.error),
            context.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.server.broker_port)) as broker,
        ):
            if self._authenticate(client, broker):
                sockets = [client, broker]
                while data := (source := select.select(sockets, [], [])[0][0]).recv(2**20):
                    (broker if source is client else client).sendall(data)

    def _authenticate(self, client, broker):
        while True:
            request = _read_frame(client)
            api_key, version = struct.unpack_from(">hh", request)
            correlation_id = request[4:8]
            if api_key == _HANDSHAKE:
                _write_frame(
                    client, correlation_id + struct.pack(">hih11s", 0, 1, 11, b"AWS_MSK_IAM")
                )
            elif api_key == _AUTHENTICATE:
                assert version == 2
                signed = json.loads(request[request.index(b'{"') : request.rindex(b"}") + 1])
                error = 0 if _is_signature_valid(signed) else _LOGIN_FAILED
                _write_frame(client, correlation_id + struct.pack(">xhx3sqx", error, b"\3{}", 0))
                return not error
            else:
                _write_frame(broker, request)
                _write_frame(client, _read_frame(broker))


def _is_signature_valid(signed):
    """Verify the signature by signing the same request with botocore's signer."""
    request = AWSRequest("GET", f"https://{signed['host']}/", params={"Action": signed["action"]})
    credentials = Credentials(
        AWS_ENVIRONMENT["AWS_ACCESS_KEY_ID"], AWS_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"]
    )
    signed_at = datetime.strptime(signed["x-amz-date"], "%Y%m%dT%H%M%SZ")
    with _SIGNING_LOCK, patch("botocore.auth.get_current_datetime", lambda: signed_at):
        SigV4QueryAuth(
            credentials, "kafka-cluster", AWS_ENVIRONMENT["AWS_DEFAULT_REGION"], 900
        ).add_auth(request)
    return request.url.endswith(f"X-Amz-Signature={signed['x-amz-signature']}")


_SIGNING_LOCK = threading.Lock()


def _read_frame(connection):
    def read_exactly(size):
        data = b""
        while len(data) < size and (chunk := connection.recv(size - len(data))):
            data += chunk
        return data

    return read_exactly(*struct.unpack(">i", read_exactly(4)))


def _write_frame(connection, frame):
    connection.sendall(struct.pack(">i", len(frame)) + frame)

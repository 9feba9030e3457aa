"""An API client, and helpers that run the real server in-process on a free loopback port."""

import json
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from coclick_workers.config.settings import Settings
from coclick_workers.embedded import EmbeddedPipeline
from coclick_workers.runtime.addresses import get_listener_url
from coclick_workers.web import access
from coclick_workers.web.backend import Backend
from coclick_workers.web.server import create_server
from tests.support.cli import wait_until


class HttpResponse(NamedTuple):
    status: int
    headers: Any
    body: bytes


class ApiClient:
    def __init__(self, url, token=None):
        self.url = url
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def request(self, path, headers=None, method="GET", body=None, **parameters):
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=60)) as connection:
            target = f"{path}?{urlencode(parameters)}"
            connection.request(method, target, body, headers=self._headers | (headers or {}))
            response = connection.getresponse()
            return HttpResponse(response.status, response.headers, response.read())

    def get_json(self, name, /, **parameters):
        """GET `/api/{name}`, retrying on 503, and return the decoded body."""
        return _retry_until_available(lambda: self.request(f"/api/{name}", **parameters))

    def post(self, name, headers=None, **body):
        headers = {"Content-Type": "application/json"} | (headers or {})
        return self.request(f"/api/review/{name}", headers, "POST", json.dumps(body))

    def request_suggestions(self, client_id, **body):
        return _retry_until_available(lambda: self.post("suggestions", seat=client_id, **body))

    def submit_verdict(self, video, tag, verdict, editor="", **fields):
        change = {"video": video, "tag": tag, "verdict": verdict, **fields}
        response = self.post("verdicts", verdicts=[change], editor=editor)
        assert response.status == 200, response.body
        return json.loads(response.body)

    def search_video_ids(self, query):
        return [video["video"] for video in self.get_json("search", q=query)]


def _retry_until_available(send_request):
    response = wait_until(lambda: (attempt := send_request()).status != 503 and attempt)
    assert response.status == 200, response.body
    return json.loads(response.body)


def build_converged_pipeline(*sources, **settings):
    pipeline = EmbeddedPipeline(Settings(dimensions=16, **settings))
    pipeline.ingest_events(*sources)
    pipeline.train_and_retag()
    return pipeline


@contextmanager
def serve_pipeline(
    pipeline, token=None, verdict_sink=None, review_token=None, clock=time.monotonic
):
    settings = Settings(listen="127.0.0.1:0", token=token, review_token=review_token)
    listener = access.open_listener(settings, review=bool(verdict_sink))
    with (
        listener,
        Backend(
            pipeline.settings, pipeline.log, pipeline.store, verdict_sink, clock=clock
        ) as backend,
    ):
        server = create_server(backend, settings)
        thread = threading.Thread(target=server.run, args=([listener],))
        client = ApiClient(get_listener_url(listener), token)
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()

"""Keep the `auto_tags` field of an OpenSearch index in sync with coclick's results.

    python examples/sync_opensearch.py BOOTSTRAP_SERVERS TOPIC https://USER:PASSWORD@HOST:9200/INDEX

Needs requests. A document's `_id` is its video's id. No document is added or removed.
"""

import json
import sys

import requests
from result_consumer import consume_changes

# A click can contain any video id, and an id over this limit would fail the whole bulk request.
MAX_ID_BYTES = 512


def sync_tags(servers: str, topic: str, index_url: str) -> None:
    for batch in consume_changes(servers, topic, "sync-opensearch"):
        body = "".join(
            f"{json.dumps({'update': {'_id': video_id}})}\n"
            f"{json.dumps({'doc': {'auto_tags': tags}})}\n"
            for video_id, tags in batch.items()
            if len(video_id.encode()) <= MAX_ID_BYTES
        )
        if body:
            send_bulk_updates(index_url, body)


def send_bulk_updates(index_url: str, body: str) -> None:
    # A bulk request creates a missing index, and then reports each document as missing.
    if not (response := requests.head(index_url, timeout=60)).ok:
        sys.exit(f"cannot access the index (HTTP {response.status_code}): check its name")
    headers = {"Content-Type": "application/x-ndjson"}
    response = requests.post(f"{index_url}/_bulk", body, headers=headers, timeout=60)
    if not response.ok:
        sys.exit(f"OpenSearch rejected the updates: {response.status_code} {response.text}")
    # Updates fail individually. Exiting leaves the batch uncommitted, so a restart retries it.
    for item in response.json()["items"]:
        error = item["update"].get("error")
        if error and error["type"] != "document_missing_exception":
            sys.exit(f"OpenSearch rejected an update: {error}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    sync_tags(*sys.argv[1:])

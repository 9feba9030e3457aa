"""Keep the `auto_tags text[]` column of a PostgreSQL table in sync with coclick's results.

    python examples/sync_postgres.py BOOTSTRAP_SERVERS TOPIC postgresql://USER@HOST/DATABASE

Needs psycopg. The table is `videos`, keyed by `id text`. No row is added or removed.
"""

import sys

import psycopg
from result_consumer import consume_changes

# Unchanged rows are skipped, so that change data capture does not feed them back to coclick.
UPDATE = """
    UPDATE videos SET auto_tags = %(tags)s
    WHERE id = %(id)s AND auto_tags IS DISTINCT FROM %(tags)s
"""


def sync_tags(servers: str, topic: str, url: str) -> None:
    with psycopg.connect(url) as connection:
        for batch in consume_changes(servers, topic, "sync-postgres"):
            # PostgreSQL text cannot contain NUL, and a click can contain any video id.
            rows = [
                {"id": video_id, "tags": tags and [tag for tag in tags if "\0" not in tag]}
                for video_id, tags in batch.items()
                if "\0" not in video_id
            ]
            connection.cursor().executemany(UPDATE, rows)
            connection.commit()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    sync_tags(*sys.argv[1:])

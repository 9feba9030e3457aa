"""Keep the `auto_tags` column of a SQLite table in sync with coclick's results.

    python examples/sync_table.py BOOTSTRAP_SERVERS TOPIC DATABASE

The table is `videos`, keyed by `id`. No other column is written, and no row added or removed.
"""

import json
import sqlite3
import sys

from result_consumer import consume_changes


def sync_tags(servers: str, topic: str, database: str) -> None:
    connection = sqlite3.connect(database)
    for batch in consume_changes(servers, topic, "sync-table"):
        rows = [
            (None if tags is None else json.dumps(tags), video_id)
            for video_id, tags in batch.items()
        ]
        connection.executemany("UPDATE videos SET auto_tags = ? WHERE id = ?", rows)
        connection.commit()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    sync_tags(*sys.argv[1:])

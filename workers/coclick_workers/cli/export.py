"""`coclick export`."""

from contextlib import closing
from functools import partial
from pathlib import Path

import click

from coclick.errors import CoclickError
from coclick_workers.cli.file_options import output_file_option
from coclick_workers.cli.options import with_settings
from coclick_workers.config.settings import Settings
from coclick_workers.files.outputs.atomic import open_atomic_output


@click.command()
@output_file_option
@click.option("--include-hidden", is_flag=True, help="Also write hidden videos, marked as such.")
@with_settings("kafka", "redis")
def export(settings: Settings, output: Path | None, include_hidden: bool) -> None:
    """Write each visible video's latest result from the tags topic.

    The output is JSON Lines, or a table with a row per video and tag, with titles from Redis.
    """
    from coclick_workers.config.topics import Topics
    from coclick_workers.files.outputs.results import write_results
    from coclick_workers.runtime.connections import open_log, open_store
    from coclick_workers.runtime.topics import results

    topic = Topics(settings).tags
    with closing(open_log(settings)) as log, open_atomic_output(output) as file:
        if not log.describe_topics([topic]):
            raise CoclickError(
                f"there is no topic {topic}: start the workers, or check --namespace"
            )
        latest = results.read_latest_results(log, topic)
        exported = (result for result in latest if result.visible or include_hidden)
        write_results(exported, partial(open_store, settings), file, output, include_hidden)

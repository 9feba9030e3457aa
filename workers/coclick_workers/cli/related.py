"""`coclick related`, on files or on a deployment."""

from pathlib import Path

import click

from coclick.formats.writers.exports import write_rows
from coclick_workers.cli.file_options import (
    Paths,
    check_output_is_not_input,
    input_file_options,
    output_file_option,
)
from coclick_workers.cli.options import with_settings
from coclick_workers.cli.taggers import build_live_tagger, load_tagger
from coclick_workers.config.settings import Settings
from coclick_workers.files.outputs.atomic import open_atomic_output


@click.command()
@click.argument("kind", type=click.Choice(["videos", "queries"]))
@input_file_options
@output_file_option
@click.option(
    "--most",
    "limit",
    type=click.IntRange(1, 100),
    default=10,
    show_default=True,
    help="Maximum number of rows per video or query.",
)
@with_settings("input", "tagging", "kafka", "redis")
def related(
    settings: Settings,
    kind: str,
    videos: Paths,
    clicks: Paths,
    verdicts: Paths,
    output: Path | None,
    limit: int,
) -> None:
    """Write related videos or related queries, one row per pair.

    Reads the input files if any are given, and otherwise the deployment's Redis.
    """
    from coclick_workers.files.outputs.related import (
        QueryPair,
        VideoPair,
        iter_all_query_pairs,
        iter_all_video_pairs,
    )

    check_output_is_not_input(output, videos + clicks + verdicts, "--output")
    with open_atomic_output(output) as file:
        if kind == "videos":
            tagger = load_tagger(settings, videos, clicks, verdicts)
            write_rows(iter_all_video_pairs(tagger, limit), VideoPair, file, str(output))
        else:
            live_tagger = build_live_tagger(settings, videos, clicks, verdicts, train=False)
            live_tagger.catch_up()
            write_rows(
                iter_all_query_pairs(live_tagger.inputs, limit), QueryPair, file, str(output)
            )

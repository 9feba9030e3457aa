"""`coclick send`."""

from contextlib import ExitStack, closing
from functools import cache
from typing import Literal

import click

from coclick.errors import CoclickError
from coclick_workers.cli.file_options import Paths, input_file_options
from coclick_workers.cli.options import with_settings
from coclick_workers.config.settings import Settings


@click.command()
@input_file_options
@click.option("--until", metavar="TIME", help="Send only the clicks from before this time.")
@click.option(
    "--overlap",
    type=click.Choice(["skip", "count"]),
    help="For rows that are also in an earlier file: skip them as duplicates, or count them.",
)
@click.option(
    "--reapply",
    is_flag=True,
    help="Let videos and verdicts that were sent before replace later edits.",
)
@click.option(
    "--allow-tag-removal",
    is_flag=True,
    help="Send a catalogue that removes all tags from most of the tagged videos.",
)
@with_settings("input", "kafka")
def send(
    settings: Settings,
    videos: Paths,
    clicks: Paths,
    verdicts: Paths,
    until: str | None,
    overlap: Literal["skip", "count"] | None,
    reapply: bool,
    allow_tag_removal: bool,
) -> None:
    """Send files to the input topics, counting each row only once.

    Sending a file again changes nothing, except that it fills a rebuilt store.
    """
    from coclick.events.records import InvalidEventError
    from coclick.formats.parsing import values
    from coclick_workers.admin.backfill.edits import EditSender
    from coclick_workers.admin.backfill.sender import FileSender
    from coclick_workers.admin.backfill.spool import EventSpool, FileOrigin
    from coclick_workers.config.parsers import build_parser
    from coclick_workers.config.topics import Topics
    from coclick_workers.files.inputs.sources import open_sources
    from coclick_workers.files.inputs.summary import format_count
    from coclick_workers.runtime.connections import open_log
    from coclick_workers.runtime.state.migration import warn_if_send_log_is_pending

    if not (videos or clicks or verdicts):
        raise CoclickError("there is nothing to send: give --clicks, --videos or --verdicts FILE")
    try:
        until_ms = None if until is None else values.parse_timestamp("--until", until)
    except InvalidEventError as error:
        raise CoclickError(error.detail) from None
    topics = Topics(settings)
    with (
        open_sources(settings, videos, clicks, verdicts) as sources,
        closing(open_log(settings)) as log,
        ExitStack() as stack,
    ):
        if clicks:
            warn_if_send_log_is_pending(log, topics)
        topics.ensure_inputs(log)
        paths = videos + clicks + verdicts
        spools = [stack.enter_context(closing(EventSpool(source))) for source in sources]
        files = list(zip(map(FileOrigin.from_path, paths), spools, strict=True))

        @cache
        def get_edit_sender(has_verdicts: bool) -> EditSender:
            topic = topics.verdicts if has_verdicts else topics.videos
            parser = build_parser(settings, topics.get_event_kind(topic))
            return EditSender(log, topics, topic, parser, reapply)

        catalogues = [file for file in files if file[1].edit_count and not file[1].has_verdicts]
        if catalogues and not allow_tag_removal:
            get_edit_sender(False).validate_tag_removal(catalogues)
        for path, (origin, spool) in zip(paths, files, strict=True):
            summary = []
            if len(spool.times):
                counts = FileSender(log, topics, spool, origin, until_ms).send_file(overlap)
                summary.append(f"{counts.new:,} new rows, {counts.seen:,} seen before")
            if spool.edit_count:
                resent_count = get_edit_sender(spool.has_verdicts).send_file(origin, spool)
                noun = "verdict" if spool.has_verdicts else "catalogue row"
                summary.append(format_count(spool.edit_count, noun))
                if resent_count:
                    summary.append(
                        f"{resent_count:,} of them were sent before, and replace no later edit"
                        " without --reapply"
                    )
            click.echo(f"sent {path}: {'; '.join(summary) or '0 verdicts'}", err=True)

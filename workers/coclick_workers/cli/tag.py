"""`coclick tag`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from coclick.errors import CoclickError
from coclick_workers.cli.file_options import (
    Paths,
    check_output_is_not_input,
    input_file_options,
    output_file_option,
)
from coclick_workers.cli.options import with_settings
from coclick_workers.cli.serve import open_listener, serve_embedded, serve_flag
from coclick_workers.config.settings import Settings
from coclick_workers.files.outputs.atomic import open_atomic_output

if TYPE_CHECKING:
    from coclick_workers.embedded import EmbeddedPipeline


def build_in_memory_pipeline(
    settings: Settings,
    videos: Sequence[object],
    clicks: Sequence[object],
    verdicts: Sequence[object] = (),
) -> EmbeddedPipeline:
    """Return an embedded pipeline that has ingested the given files or tables."""
    from coclick_workers.embedded import EmbeddedPipeline
    from coclick_workers.files.inputs.sources import open_sources

    if not (videos or clicks):
        raise CoclickError("there is nothing to read: give --clicks FILE, --videos FILE or both")
    pipeline = EmbeddedPipeline(settings)
    with open_sources(settings, videos, clicks, verdicts) as sources:
        pipeline.ingest_events(*sources)
    return pipeline


@click.command()
@input_file_options
@output_file_option
@serve_flag
@with_settings("input", "tagging", "web")
def tag(
    settings: Settings,
    videos: Paths,
    clicks: Paths,
    verdicts: Paths,
    output: Path | None,
    serve: bool,
) -> None:
    """Tag a catalogue from files.

    The output is a JSON line per video, or a table with a row per video and tag.
    """
    from coclick_workers.files.outputs.results import write_results
    from coclick_workers.files.outputs.tags import AddedTagCounter
    from coclick_workers.files.outputs.verdicts import VerdictFile
    from coclick_workers.web.pipeline_runner import PipelineRunner

    check_output_is_not_input(output, videos + clicks + verdicts, "--output")
    if serve and verdicts:
        check_output_is_not_input(verdicts[-1], videos + clicks, "--verdicts")
        if output and output.resolve() == verdicts[-1].resolve():
            raise CoclickError(f"{output} is also an input: give another --output")
    listener = open_listener(settings, review=bool(verdicts)) if serve else None
    verdict_file = VerdictFile(verdicts[-1], settings) if serve and verdicts else None
    with open_atomic_output(output) as file:
        pipeline = build_in_memory_pipeline(settings, videos, clicks, verdicts)
        pipeline.train_and_retag()
        counter = AddedTagCounter()
        write_results(
            map(counter.count_result, pipeline.export_results()),
            lambda: pipeline.store,
            file,
            output,
        )
    counter.log_totals()
    if listener:
        serve_embedded(
            pipeline,
            listener,
            PipelineRunner(pipeline).create_verdict_sink(verdict_file.add)
            if verdict_file
            else None,
        )

"""`coclick demo`, which needs no input files and no servers."""

from pathlib import Path

import click
import msgspec

from coclick.errors import CoclickError
from coclick_workers.cli.options import with_settings
from coclick_workers.cli.serve import open_listener, serve_embedded, serve_flag
from coclick_workers.config.settings import Settings
from coclick_workers.files.outputs.atomic import open_atomic_output


@click.command()
@click.option(
    "--write",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Only write the sample to this directory, as videos.jsonl and clicks.jsonl.",
)
@serve_flag
@with_settings("tagging", "web")
def demo(settings: Settings, directory: Path | None, serve: bool) -> None:
    """Tag a synthetic sample, and show results as clicks arrive."""
    from coclick_workers.demo.sample import make_sample

    if directory and serve:
        raise CoclickError("--write only writes the sample: omit --serve")
    # Reviewing is disabled if --token (read access) is set without --review-token.
    review = bool(settings.review_token or not settings.token)
    listener = open_listener(settings, review) if serve else None
    sample = make_sample()
    if directory:
        for name, events in (("videos", sample.videos), ("clicks", sample.clicks)):
            _write_sample_file(
                directory / f"{name}.jsonl", msgspec.json.Encoder().encode_lines(events)
            )
        click.echo(f"wrote the synthetic sample to {directory}", err=True)
        return
    from coclick_workers.demo.playback import generate_live_clicks, stream_sample
    from coclick_workers.embedded import EmbeddedPipeline
    from coclick_workers.web.pipeline_runner import PipelineRunner

    pipeline = EmbeddedPipeline(settings)
    for line in stream_sample(pipeline, sample):
        click.echo(line)
    if listener:
        verdict_sink = PipelineRunner(pipeline, generate_live_clicks(sample)).create_verdict_sink()
        serve_embedded(pipeline, listener, verdict_sink if review else None, synthetic=True)


def _write_sample_file(path: Path, content: bytes) -> None:
    """Write `content` to `path`. Raise `CoclickError` if the file exists with other content."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.read_bytes() != content:
            raise CoclickError(f"{path} holds other data: give --write another directory")
    except OSError as error:
        raise CoclickError(f"cannot write {path} ({error.strerror}): check the path") from None
    with open_atomic_output(path) as file:
        file.write(content)

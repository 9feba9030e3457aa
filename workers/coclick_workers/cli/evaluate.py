"""`coclick evaluate`."""

from contextlib import nullcontext
from pathlib import Path

import click
import msgspec

from coclick.errors import CoclickError
from coclick_workers.cli.file_options import Paths, check_output_is_not_input, input_file_options
from coclick_workers.cli.options import json_flag, with_settings
from coclick_workers.config.settings import Settings
from coclick_workers.files.outputs.atomic import open_atomic_output


@click.command()
@input_file_options
@click.option(
    "--precision",
    type=click.FloatRange(0, 1),
    default=0.5,
    show_default=True,
    help="Target precision for the recommended --min-score.",
)
@click.option("--seed", default=1, show_default=True, help="Random seed of the holdout split.")
@json_flag
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="Also write an HTML page."
)
@with_settings("input", "tagging")
def evaluate(
    settings: Settings,
    videos: Paths,
    clicks: Paths,
    verdicts: Paths,
    precision: float,
    seed: int,
    as_json: bool,
    report: Path | None,
) -> None:
    """Compare the tagging methods on held-out tags, and measure search on held-out queries.

    Every method is run. The recommended --min-score applies to --method.
    """
    from coclick.evaluation.holdout import MIN_TAGGED_VIDEOS
    from coclick_workers.evaluate import experiment, tables
    from coclick_workers.evaluate.html_report import render_html
    from coclick_workers.evaluate.search import evaluate_search
    from coclick_workers.files.inputs.sources import open_sources

    if not clicks:
        raise CoclickError("there are no clicks to evaluate: give --clicks FILE")
    if report == Path("-"):
        raise CoclickError("the tables go to standard output: give --report a file")
    check_output_is_not_input(report, videos + clicks + verdicts, "--report")
    with (
        open_atomic_output(report) if report else nullcontext() as report_file,
        open_sources(settings, videos, clicks, verdicts) as sources,
    ):
        # Both evaluations read the events, and standard input can be read only once.
        events = [list(source) for source in sources]
        search, evaluation = evaluate_search(settings, events, seed), None
        if not search or search.tagged >= MIN_TAGGED_VIDEOS:
            evaluation = experiment.run_evaluation(settings, events, precision, seed)
        if report_file:
            report_file.write(render_html(evaluation, search).encode())
    if as_json:
        fields = msgspec.to_builtins(evaluation) if evaluation else {}
        click.echo(msgspec.json.encode(fields | {"search": search}))
    else:
        click.echo(tables.render_text(evaluation, search))

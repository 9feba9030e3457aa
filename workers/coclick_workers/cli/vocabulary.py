"""`coclick vocabulary`, on files or on a deployment."""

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
from coclick_workers.cli.taggers import load_tagger
from coclick_workers.config.settings import Settings
from coclick_workers.files.outputs.atomic import open_atomic_output


@click.command()
@input_file_options
@output_file_option
@with_settings("input", "tagging", "kafka", "redis")
def vocabulary(
    settings: Settings, videos: Paths, clicks: Paths, verdicts: Paths, output: Path | None
) -> None:
    """Write the tags in use, and candidate tags from queries.

    The output is a table, CSV by default, to edit and pass to --concepts. Reads the input files if
    any are given, and otherwise the deployment's Redis.
    """
    from coclick_workers.config.tagging import load_concepts
    from coclick_workers.files.outputs.vocabulary import VocabularyRow, iter_vocabulary_rows

    concept_paths = (settings.concepts,) if settings.concepts else ()
    check_output_is_not_input(output, videos + clicks + verdicts + concept_paths, "--output")
    with open_atomic_output(output) as file:
        rows = iter_vocabulary_rows(
            load_tagger(settings, videos, clicks, verdicts), load_concepts(settings)
        )
        write_rows(rows, VocabularyRow, file, str(output or "standard output.csv"))

"""Options for input and output files, and their validation."""

from pathlib import Path

import click

from coclick.errors import CoclickError
from coclick.formats.writers import exports
from coclick_workers.cli.options import CommandFunction

Paths = tuple[Path, ...]


def _validate_input_paths(context: click.Context, option: click.Parameter, paths: Paths) -> Paths:
    # With --serve, new verdicts are saved to the last --verdicts file, which may not exist yet.
    last_may_be_missing = option.name == "verdicts" and context.params.get("serve")
    for path in paths[:-1] if last_may_be_missing else paths:
        if path != Path("-") and not path.exists():
            raise CoclickError(f"there is no file {path}: check the path")
    return paths


def input_file_options(command: CommandFunction) -> CommandFunction:
    """Decorate `command` with the repeatable options --videos, --clicks and --verdicts."""
    descriptions = {
        "verdicts": "Editors' verdicts",
        "clicks": "A click log",
        "videos": "A catalogue",
    }
    for name, description in descriptions.items():
        command = click.option(
            f"--{name}",
            type=click.Path(path_type=Path, allow_dash=True),
            multiple=True,
            callback=_validate_input_paths,
            help=f"{description}; - for standard input. Repeatable.",
        )(command)
    return command


def _validate_output_path(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    exports.validate_output_name(str(path))
    return path


output_file_option = click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_validate_output_path,
    help="A .csv, .tsv, .parquet or .jsonl file, optionally .gz. Default: standard output.",
)


def check_output_is_not_input(output: Path | None, inputs: Paths, flag: str) -> None:
    """Raise `CoclickError`, naming `flag`, if `output` is the same file as any of `inputs`."""
    if output and output.exists() and any(p.exists() and output.samefile(p) for p in inputs):
        raise CoclickError(f"{output} is also an input: give another {flag}")
    if output and any(p.is_dir() and output.resolve().is_relative_to(p.resolve()) for p in inputs):
        raise CoclickError(f"{output} is in an input directory: give another {flag}")

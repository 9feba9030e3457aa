"""The `coclick` command. Subcommands import their dependencies lazily to keep `--help` fast."""

import errno
import gc
import os
import signal
import sys

import click

from coclick.errors import CoclickError
from coclick_workers.cli import (
    demo,
    evaluate,
    explain,
    export,
    models,
    overrides,
    related,
    send,
    serve,
    status,
    tag,
    topics,
    vocabulary,
    workers,
)
from coclick_workers.runtime import logs
from coclick_workers.runtime.tuning import tune_process

_COMMAND_SECTIONS: dict[str, list[click.Command]] = {
    "Work with files": [
        demo.demo,
        tag.tag,
        evaluate.evaluate,
        explain.explain,
        related.related,
        vocabulary.vocabulary,
    ],
    "Run a deployment": [workers.run, workers.ingest, workers.learn, workers.retag, serve.serve],
    "Load and inspect a deployment": [send.send, status.status, export.export, models.models],
    "Override results": [
        overrides.block,
        overrides.unblock,
        models.pin,
        models.unpin,
        overrides.forget,
    ],
    "Manage Kafka topics": [topics.topics, topics.accept_loss, topics.adopt_topics],
}


class _SectionedGroup(click.Group):
    """A group whose help lists the commands by `_COMMAND_SECTIONS`, not alphabetically."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, self.commands))
        # As in click's own listing, 6 columns are reserved for indentation and spacing.
        help_width = formatter.width - name_width - 6
        for title, commands in _COMMAND_SECTIONS.items():
            rows = [
                (f"{command.name:<{name_width}}", command.get_short_help_str(help_width))
                for command in commands
            ]
            with formatter.section(title):
                formatter.write_dl(rows)


@click.group(
    cls=_SectionedGroup,
    commands=[command for commands in _COMMAND_SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="coclick")
def coclick() -> None:
    """Tag a video catalogue from the clicks on it.

    Settings come from flags, then from COCLICK_* environment variables, then from a TOML file.
    """


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    tune_process()
    try:
        coclick()
    except CoclickError as error:
        logs.exit_with_error(str(error))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        # Otherwise the interpreter flushes stdout again at exit and prints a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        logs.exit_with_error(f"cannot write the output ({error.strerror}): free some disk space")
    finally:
        # Skip the garbage collection of all live objects at interpreter exit.
        gc.freeze()

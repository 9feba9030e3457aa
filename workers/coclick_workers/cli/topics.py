"""Commands that list the required topics, and resume after topic data was lost or moved."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from coclick_workers.cli.options import json_flag, with_settings
from coclick_workers.config.settings import Settings

if TYPE_CHECKING:
    from coclick_workers.ingest.offsets import InputOffsets


@click.command()
@json_flag
@with_settings("kafka")
def topics(settings: Settings, as_json: bool) -> None:
    """Print the topics to create, with their settings.

    Does not connect to any server.
    """
    from coclick_workers.config.provisioning import format_config
    from coclick_workers.config.topics import Topics

    specs = Topics(settings).get_specs(settings.partitions)
    if as_json:
        specs_by_name = {
            spec.name: {
                "partitions": spec.partition_count,
                "config": spec.required_config,
                "optional_config": spec.optional_config,
            }
            for spec in specs
        }
        click.echo(json.dumps(specs_by_name, indent=2))
        return
    width = max(len(spec.name) for spec in specs)
    click.echo(f"{'topic':<{width}}  partitions  settings [optional]")
    for spec in specs:
        optional = f" [{format_config(spec.optional_config)}]" if spec.optional_config else ""
        required = format_config(spec.required_config)
        click.echo(f"{spec.name:<{width}}  {spec.partition_count:>10}  {required}{optional}")


@contextmanager
def _open_input_offsets(settings: Settings) -> Iterator[InputOffsets]:
    from coclick_workers.ingest.offsets import InputOffsets
    from coclick_workers.runtime.deployment import Deployment

    deployment = Deployment.connect(settings)
    with closing(deployment.log):
        yield InputOffsets(deployment)


@click.command("accept-loss")
@with_settings("tagging", "kafka", "redis", "workers")
def accept_loss(settings: Settings) -> None:
    """Resume after input records were lost.

    Records are lost when retention deletes them or their topic is recreated.
    """
    with _open_input_offsets(settings) as offsets:
        click.echo("\n".join(offsets.accept_loss()) or "nothing was lost", err=True)


@click.command("adopt-topics")
@with_settings("tagging", "kafka", "redis", "workers")
def adopt_topics(settings: Settings) -> None:
    """Resume at the same offsets in copies of the input topics.

    Use this after the topics were mirrored to another cluster.
    """
    with _open_input_offsets(settings) as offsets:
        click.echo("\n".join(offsets.adopt_topics()) or "no topic has a new id", err=True)

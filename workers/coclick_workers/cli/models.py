"""Commands that list, pin and unpin models."""

import json
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from coclick_workers.cli.options import json_flag, with_settings
from coclick_workers.cli.overrides import connect_deployment
from coclick_workers.config.settings import Settings

if TYPE_CHECKING:
    from coclick.store.tables.manifests import Manifest


@click.command()
@json_flag
@with_settings("kafka", "redis")
def models(settings: Settings, as_json: bool) -> None:
    """List the retained models, newest first, with their metrics."""
    from coclick.store.tables.manifests import ModelRegistry
    from coclick.store.tables.rules import Rules
    from coclick_workers.runtime.connections import open_store
    from coclick_workers.runtime.deployment import load_recorded_settings

    store = open_store(settings)
    load_recorded_settings(settings, store)
    registry, pinned_id = ModelRegistry.read(store), Rules.load(store).pinned
    pinned_manifest = registry.find(pinned_id)
    active_manifest = registry.get_active(pinned_id)
    rows = [
        _describe_model(manifest)
        | {"in_use": manifest is active_manifest, "pinned": manifest is pinned_manifest}
        for manifest in registry.manifests
    ]
    click.echo(json.dumps(rows) if as_json else _format_table(rows) if rows else "no model yet")
    if pinned_id and not pinned_manifest:
        click.echo(
            f"The pinned model {pinned_id} is lost, so the latest is in use."
            " Pin another, or run `coclick unpin`.",
            err=True,
        )


def _describe_model(manifest: Manifest) -> dict[str, Any]:
    figures = manifest.figures
    validation = figures and figures.check
    return {
        "id": manifest.id,
        "saved": f"{datetime.fromtimestamp(manifest.saved, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "videos": figures and figures.videos,
        "tagged": figures and figures.tagged,
        "claimed": validation and validation.claimed,
        "confirmed": validation and validation.confirmed,
        "heldout_accuracy": manifest.checkpoint.accuracy,
        "blend_precision": manifest.checkpoint.precision,
    }


def _format_table(rows: list[dict[str, Any]]) -> str:
    def format_cell(value: object) -> str:
        return "-" if value is None else format(value, ".2f" if isinstance(value, float) else ",")

    columns = ("videos", "tagged", "claimed", "confirmed")
    lines = [f"{'id':<10}{'saved':<20}" + "".join(f"{name:>11}" for name in columns)]
    for row in rows:
        state = "  pinned" if row["pinned"] else "  in use" if row["in_use"] else ""
        cells = "".join(f"{format_cell(row[name]):>11}" for name in columns)
        lines.append(f"{row['id']:<10}{row['saved']}{cells}{state}")
    return "\n".join(lines)


@click.command()
@click.argument("model_id", metavar="ID")
@with_settings("kafka", "redis")
def pin(settings: Settings, model_id: str) -> None:
    """Tag with a model from `coclick models`, until unpinned."""
    from coclick_workers.admin import pinning

    with connect_deployment(settings) as deployment:
        pinning.pin_model(deployment, model_id)
    click.echo(f"pinned {model_id}; the videos are being retagged with it", err=True)


@click.command()
@with_settings("kafka", "redis")
def unpin(settings: Settings) -> None:
    """Tag with the latest model again."""
    from coclick_workers.admin import pinning

    with connect_deployment(settings) as deployment:
        was_pinned = pinning.unpin_model(deployment)
    click.echo(
        "unpinned; the latest model is in use again" if was_pinned else "nothing is pinned",
        err=True,
    )

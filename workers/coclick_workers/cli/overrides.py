"""Commands that override a deployment's results: `block`, `unblock` and `forget`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from coclick.errors import CoclickError
from coclick_workers.cli.options import with_settings
from coclick_workers.config.settings import Settings

if TYPE_CHECKING:
    from coclick.store.tables.rules import RuleKind
    from coclick_workers.runtime.deployment import Deployment

Texts = tuple[str, ...]


@contextmanager
def connect_deployment(settings: Settings) -> Iterator[Deployment]:
    from coclick_workers.runtime.deployment import Deployment

    deployment = Deployment.attach(settings)
    with closing(deployment.log):
        yield deployment


def _get_blocks(deployment: Deployment) -> dict[RuleKind, frozenset[str]]:
    blocks = deployment.control.rules.blocks
    return {"tag": blocks.tags, "term": blocks.patterns}


def _build_block_command(name: str, help_text: str) -> click.Command:
    @click.command(name, help=help_text)
    @click.argument("tags", nargs=-1)
    @click.option("--term", multiple=True, help="A search term, in which * is a wildcard.")
    @with_settings("kafka", "redis")
    def update_blocks(settings: Settings, tags: Texts, term: Texts) -> None:
        from coclick.events.text import normalize_text

        texts_by_kind: dict[RuleKind, Texts] = {"tag": tags, "term": term}
        subjects = [
            (kind, normalize_text(text)) for kind, texts in texts_by_kind.items() for text in texts
        ]
        with connect_deployment(settings) as deployment:
            deployment.control.sync_rules()
            blocked = _get_blocks(deployment)
            for kind, text in subjects:
                if not text or (name == "unblock" and text not in blocked[kind]):
                    raise CoclickError(
                        f"the {kind} {text!r} cannot be {name}ed: see `coclick block`"
                    )
            deployment.control.append_rules(subjects, active=name == "block")
        for kind, texts in _get_blocks(deployment).items():
            for text in sorted(texts):
                click.echo(f"{kind}\t{text}")

    return update_blocks


@click.command()
@click.option("--user", multiple=True, help="A user id.")
@click.option("--session", multiple=True, help="A session id.")
@click.option("--query", multiple=True, help="A query.")
@with_settings("secret", "kafka", "redis")
def forget(settings: Settings, user: Texts, session: Texts, query: Texts) -> None:
    """Erase users, sessions or queries.

    Their stored clicks are deleted, and their future clicks are ignored.
    """
    from coclick_workers.admin.retention.erasure import erase_personal_data

    if not (user or session or query):
        raise CoclickError("there is nothing to forget: give --user, --session or --query")
    with connect_deployment(settings) as deployment:
        erase_personal_data(deployment, user, session, query)
    click.echo("erased; the affected videos are being retagged", err=True)


block = _build_block_command("block", "Block tags or search terms, and list the blocks.")
unblock = _build_block_command("unblock", "Remove blocks, and list those that remain.")

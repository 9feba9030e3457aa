"""`coclick explain`, on a deployment or on files."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click
import msgspec

from coclick.errors import CoclickError
from coclick_workers.cli.file_options import Paths, input_file_options
from coclick_workers.cli.options import json_flag, with_settings
from coclick_workers.cli.taggers import load_tagger
from coclick_workers.config.settings import Settings
from coclick_workers.runtime.logs import replace_unprintable
from coclick_workers.web.signal_labels import get_signal_label

if TYPE_CHECKING:
    from coclick.tagging.explanation import Explanation, TagEvidence


@click.command()
@click.argument("video")
@input_file_options
@json_flag
@with_settings("input", "tagging", "kafka", "redis")
def explain(
    settings: Settings, video: str, videos: Paths, clicks: Paths, verdicts: Paths, as_json: bool
) -> None:
    """Show a video's tags, their evidence, and its neighbours.

    Reads the input files if any are given, and otherwise the deployment's Redis.
    """
    from coclick.events.identity import hash_video_id
    from coclick.tagging import explanation

    tagger = load_tagger(settings, videos, clicks, verdicts)
    catalogue = tagger.catalogue
    [slot] = catalogue.slots.find([hash_video_id(video)]).tolist()
    if slot < 0 or not catalogue.live[slot]:
        raise CoclickError(f"the video {video!r} {'is not known' if slot < 0 else 'was deleted'}")
    video_explanation = explanation.explain_video(tagger, slot)
    click.echo(
        msgspec.json.encode(video_explanation)
        if as_json
        else "\n".join(map(replace_unprintable, _format_explanation(video_explanation)))
    )


def _format_explanation(explanation: Explanation) -> Iterator[str]:
    yield f"{explanation.video}  {explanation.title}"
    if explanation.search_terms:
        yield f"search terms: {', '.join(explanation.search_terms)}"
    yield "" if explanation.tags else "no tag has enough evidence"
    for tag in explanation.tags:
        origin = "given, written back" if tag.echo else "given" if tag.given else "added"
        origin += f", {tag.verdict}ed by an editor" if tag.verdict else ""
        yield f"{tag.score:.2f}  {tag.tag}  ({origin})"
        yield from (
            f"      {label:<18} {', '.join(items)}"
            for label, items in _iter_evidence_rows(tag)
            if items
        )
    yield ""
    if explanation.neighbours:
        yield "co-clicked neighbours, with the queries and sessions that they share with it"
    else:
        yield "no co-clicked neighbours"
    for neighbour in explanation.neighbours:
        shared = f"{'about ' * neighbour.estimated}{neighbour.co_clicks:,} shared"
        similarity = f"{neighbour.similarity:.2f} alike"
        yield f"  {similarity}, {shared:<18} {neighbour.video}  {neighbour.title}"


def _iter_evidence_rows(tag: TagEvidence) -> Iterator[tuple[str, list[str]]]:
    """Yield `(label, items)` for each kind of evidence for `tag`."""
    yield get_signal_label("words"), tag.words
    yield get_signal_label("queries"), tag.queries[:5]
    for signal in dict.fromkeys(voter.signal for voter in tag.voters):
        voter_labels = [
            f"{voter.video} {_truncate_title(voter.title)} ({voter.weight:.2f})"
            for voter in tag.voters
            if voter.signal == signal
        ]
        yield "neighbours" if "+" in signal else get_signal_label(signal), voter_labels[:2]
    for note in tag.notes:
        yield note.signal.replace("_", " "), [note.text]


def _truncate_title(title: str) -> str:
    return title if len(title) <= 30 else f"{title[:29].rstrip()}…"

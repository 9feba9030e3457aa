"""The evidence for a video's tags. Never includes a hidden video, or a private or blocked query."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coclick.arrays import sparse
from coclick.catalogue.labels import Label
from coclick.events.identity import hash_video_id
from coclick.events.records import Decision, Tag
from coclick.signals.protocol import Match, Note, Reason, Source, Voter
from coclick.signals.votes import find_top_voters
from coclick.similarity.coclick import (
    compute_coclick_similarity,
    count_shared_contexts,
    is_count_estimated,
)
from coclick.tagging.tagger import Tagger, TaggerInputs

_MAX_NEIGHBOURS = 12


@dataclass
class Neighbour:
    """A co-clicked video.

    `co_clicks` counts the queries and sessions in which both were clicked. For a popular video it
    is `estimated` from the strongest of them. `similarity` is 1 if the two share them all.
    """

    video: str
    title: str
    similarity: float
    co_clicks: int
    estimated: bool


@dataclass
class TagEvidence:
    """A tag and the evidence for it.

    `words` are the tag's words that occur in the title or description, and `queries` are the
    queries that led to the video and contain the tag. `neighbours` lists the co-clicked videos that
    were given the tag. `echo` marks a written-back tag: it was given only after coclick had
    suggested it, and so is excluded from voting and training. `verdict` is an editor's decision,
    and `notes` describe the evidence of the other signals.
    """

    tag: str
    score: float
    confidence: float | None
    given: bool
    echo: bool
    verdict: Decision | None
    voters: list[Voter]
    words: list[str]
    queries: list[str]
    neighbours: list[str]
    notes: list[Note]


@dataclass
class Explanation:
    """A video's tags, best first, and its nearest co-clicked neighbours."""

    video: str
    title: str
    visible: bool
    model: str
    tags: list[TagEvidence]
    search_terms: list[str]
    neighbours: list[Neighbour]


def find_click_neighbours(inputs: TaggerInputs, slot: int, limit: int) -> list[Neighbour]:
    """Return up to `limit` visible videos by co-click similarity, best first."""
    catalogue, graph, slots = inputs.catalogue, inputs.graph, np.array([slot])
    similarities = compute_coclick_similarity(
        graph, catalogue.slots, slots, catalogue.visible.__getitem__
    )
    nearest = sparse.top_k(similarities, limit, catalogue.keys[slots], catalogue.keys)
    counts = count_shared_contexts(graph, catalogue.slots, slot, nearest.indices)
    estimated = is_count_estimated(graph, catalogue.keys[slots])
    ids, titles = catalogue.ids, catalogue.titles
    return [
        Neighbour(ids[other], titles[other], round(float(weight), 4), int(count), estimated)
        for other, weight, count in zip(nearest.indices, nearest.data, counts, strict=True)
    ]


def explain_video(tagger: Tagger, slot: int) -> Explanation:
    catalogue, [ranking] = tagger.catalogue, tagger.rank_tags(np.array([slot]))
    neighbours = find_click_neighbours(tagger.inputs, slot, _MAX_NEIGHBOURS)
    return Explanation(
        catalogue.ids[slot],
        catalogue.titles[slot],
        bool(catalogue.visible[slot]),
        tagger.model.id,
        _collect_evidence(tagger, slot, ranking.tags, neighbours),
        ranking.search_terms,
        neighbours,
    )


def explain_tag(tagger: Tagger, slot: int, spelling: str) -> TagEvidence:
    """Explain a tag of the vocabulary on one video, whether or not it meets the threshold."""
    tag_id = tagger.catalogue.vocabulary.register(spelling)
    scores, calibrated = tagger.compute_uncorrected_scores(np.array([slot]))
    mask = scores.indices == tag_id
    corrected = tagger.apply_verdict_corrections(
        scores.data[mask], scores.indices[mask], calibrated[mask], np.full(mask.sum(), slot)
    )
    score = round(min(float(corrected.sum()), 1), 4)
    confidence = score if calibrated[mask].any() else None
    tag = Tag(spelling, score, confidence, tag_id in tagger.catalogue.given[slot])
    neighbours = find_click_neighbours(tagger.inputs, slot, _MAX_NEIGHBOURS)
    return _collect_evidence(tagger, slot, [tag], neighbours)[0]


def _collect_evidence(
    tagger: Tagger, slot: int, tags: list[Tag], neighbours: list[Neighbour]
) -> list[TagEvidence]:
    catalogue, blocklist = tagger.catalogue, tagger.inputs.blocks
    # A new tag gets its id first, since the signals' matrices have a column for each tag.
    tag_ids = [catalogue.vocabulary.register(tag.tag) for tag in tags]
    find_reasons = _build_reason_finder(tagger, slot)
    neighbour_keys = [hash_video_id(neighbour.video) for neighbour in neighbours]
    neighbour_slots = catalogue.slots.find(neighbour_keys).tolist()
    labels, verdicts = catalogue.get_labels(slot), catalogue.reviews.verdicts.get(slot, {})

    def build_tag_evidence(tag: Tag, tag_id: int) -> TagEvidence:
        reasons = find_reasons(tag_id, tag.given)
        matches = [reason for reason in reasons if isinstance(reason, Match)]
        return TagEvidence(
            tag.tag,
            tag.score,
            tag.confidence,
            tag.given,
            echo=tag_id in labels
            and labels[tag_id][0] < Label.GIVEN
            and tag_id not in catalogue.trusted[slot],
            verdict=verdicts[tag_id].verdict if tag_id in verdicts else None,
            voters=[reason for reason in reasons if isinstance(reason, Voter)],
            words=[match.text for match in matches if match.source is Source.TEXT],
            queries=[
                match.text
                for match in matches
                if match.source is Source.QUERIES and not blocklist.is_term_blocked(match.text)
            ],
            neighbours=[
                catalogue.ids[other]
                for other in neighbour_slots
                if tag_id in catalogue.trusted[other]
            ],
            notes=[reason for reason in reasons if isinstance(reason, Note)],
        )

    return list(map(build_tag_evidence, tags, tag_ids))


def _build_reason_finder(tagger: Tagger, slot: int) -> Callable[[int, bool], list[Reason]]:
    """Return a function from `(tag, is_given)` to the evidence for the tag on this video."""
    catalogue, slots = tagger.catalogue, np.array([slot])
    if not tagger.method.uses_blend:
        voters = tagger.compute_voter_weights(slots)
        return lambda tag, _: list(find_top_voters(tag, voters, catalogue, tagger.options.method))
    signals = tagger.build_signals(slots, catalogue.build_known_tag_matrix(slots)).signals
    return lambda tag, is_given: [
        reason
        for signal in signals
        # A given tag is scored without the video's other tags.
        if not (is_given and Source.GIVEN_TAGS in signal.depends_on)
        for reason in signal.explain(tag)
    ]

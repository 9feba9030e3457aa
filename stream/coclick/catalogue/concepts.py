"""The controlled vocabulary: a hierarchy of tags in which a concept implies its ancestors."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from coclick.errors import CoclickError


class Concept(NamedTuple):
    tag: str
    synonyms: tuple[str, ...] = ()
    parents: tuple[str, ...] = ()


def compute_ancestors(
    concepts: Sequence[Concept], get_tag_id: Callable[[str], int]
) -> dict[int, set[int]]:
    """Map the tag id of each concept that has parents to the ids of all its ancestors.

    >>> compute_ancestors([Concept("3", parents=("2",)), Concept("2", parents=("1",))], int)
    {2: {1}, 3: {1, 2}}
    """
    parents, names = defaultdict[int, set[int]](set), dict[int, str]()
    for concept in concepts:
        names[tag := get_tag_id(concept.tag)] = concept.tag
        parents[tag].update(set(map(get_tag_id, concept.parents)) - {tag})
    ancestors: dict[int, set[int]] = {}
    try:
        for tag in TopologicalSorter(parents).static_order():
            if direct_parents := parents.get(tag):
                ancestors[tag] = direct_parents.union(
                    *(ancestors.get(parent, ()) for parent in direct_parents)
                )
    except CycleError as error:
        cycle = " > ".join(names[tag] for tag in error.args[1])
        raise CoclickError(f"the concepts' parents form a cycle ({cycle}): remove one") from None
    return ancestors

"""The values of `--method`. `--help` imports this module, so it must have no slow imports."""

from typing import Literal, NamedTuple


class Method(NamedTuple):
    # The similarity that its neighbour rows contain.
    similarity: Literal["cosine", "psvs", "coclick", "weighted-coclick"]
    # Whether the blend scores tags from all signals. If not, the neighbour vote is the score.
    uses_blend: bool = False
    # Whether votes also come from neighbours' neighbours, by tag propagation.
    uses_propagation: bool = False

    @property
    def needs_model(self) -> bool:
        return self.similarity != "coclick"

    @property
    def needs_psvs(self) -> bool:
        return self.uses_blend or self.similarity == "psvs"


METHODS = {
    "blend": Method("weighted-coclick", uses_blend=True),
    "cosine+wn": Method("cosine"),
    "cosine+tp": Method("cosine", uses_propagation=True),
    "coclick+wn": Method("coclick"),
    "coclick+tp": Method("coclick", uses_propagation=True),
    "psvs+wn": Method("psvs"),
    "psvs+tp": Method("psvs", uses_propagation=True),
}

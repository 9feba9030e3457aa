"""The read interface of the bipartite click graph of contexts and videos."""

from dataclasses import dataclass
from typing import Protocol

from coclick.arrays.ragged import lengths_to_offsets
from coclick.arrays.types import Array, Keys

# Reads of a high-degree node return only this many edges, those with the highest weights.
MAX_EDGES_PER_NODE = 500


@dataclass(frozen=True)
class Edges:
    """The concatenated edges of several nodes. Node i has `offsets[i]:offsets[i + 1]`."""

    offsets: Array
    peers: Keys
    # Anonymous clicks plus distinct users or sessions.
    weights: Array
    # Whether the edge has enough visitors or clicks for its query text to be shown.
    meets_privacy_threshold: Array

    def filter(self, mask: Array) -> Edges:
        """Return the edges where `mask` is true. Nodes keep their indices."""
        offsets = lengths_to_offsets(mask)[self.offsets]
        return Edges(
            offsets, self.peers[mask], self.weights[mask], self.meets_privacy_threshold[mask]
        )


class ClickGraph(Protocol):
    """Batched reads, by key."""

    def read_video_edges(self, videos: Keys) -> Edges: ...

    def read_context_edges(self, contexts: Keys) -> Edges: ...

    def read_degrees(self, videos: Keys) -> Array:
        """Return C_i, each video's number of distinct contexts."""

    def read_query_texts(self, contexts: Keys) -> list[str]:
        """Return each context's query text, or an empty string if it has none."""

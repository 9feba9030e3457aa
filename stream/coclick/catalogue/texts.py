"""The text features of each video: stems, an embedding, and channel and category ids."""

from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np

from coclick.arrays.mapped import Remap, Remappable
from coclick.arrays.ragged import (
    RaggedArray,
    ensure_capacity,
    lengths_to_offsets,
    offsets_to_row_indices,
)
from coclick.arrays.slots import SlotTable
from coclick.arrays.types import Array, Slots
from coclick.catalogue.embeddings import EmbeddingTable, Encoder
from coclick.events.identity import hash_video_id
from coclick.events.records import Video
from coclick.events.text import Analyzer, normalize_text

_MAX_STEMS_PER_VIDEO, _MAX_TRANSCRIPT_WORDS = 400, 120
_MAX_ENCODED_DESCRIPTION_CHARS = 2000


class VideoTexts(Remappable):
    """Columns of text features, indexed by slot."""

    def __init__(self, analyzer: Analyzer, encoder: Encoder) -> None:
        self.analyzer = analyzer
        # Stems of the title and category, then of the channel, description and transcript.
        self.words = RaggedArray()
        # The number of leading `words` that come from the title and category.
        self.heading_lengths: Array = np.zeros(0, np.int32)
        self.embeddings = EmbeddingTable(encoder)
        # Each row holds the process-local id of the name, or is empty.
        self._name_ids = SlotTable()
        self.channels, self.categories = RaggedArray(), RaggedArray()

    def remap_arrays(self, remap: Remap) -> None:
        self.heading_lengths = remap(self.heading_lengths)

    def put(
        self,
        slots: Slots,
        videos: Sequence[Video],
        extra_stems: Iterable[Sequence[int]] | None = None,
    ) -> None:
        """Analyze and store `videos`. `extra_stems` has stems to append to each video's words."""
        stems, words, heading_lengths = self.analyzer.stems, [], []
        extra_stems = extra_stems or repeat(())
        for slot, video, extra in zip(slots.tolist(), videos, extra_stems, strict=False):
            heading = stems(video.title) + stems(video.category)
            transcript = " ".join(self.analyzer.tokenize(video.transcript)[:_MAX_TRANSCRIPT_WORDS])
            transcript_stems = stems(transcript)
            metadata_stems = heading + stems(video.channel) + stems(video.description)
            metadata_stems = metadata_stems[: _MAX_STEMS_PER_VIDEO - len(transcript_stems)]
            words.append([*metadata_stems, *transcript_stems, *extra][:_MAX_STEMS_PER_VIDEO])
            heading_lengths.append(len(heading))
            description = video.description[:_MAX_ENCODED_DESCRIPTION_CHARS]
            parts = video.title, video.category, description, transcript
            self.embeddings[slot] = ". ".join(filter(None, parts)).lower()
        self.words.put(slots, words)
        self.heading_lengths = ensure_capacity(self.heading_lengths, len(self.words))
        self.heading_lengths[slots] = heading_lengths
        self.channels.put(slots, self._get_name_ids([video.channel for video in videos]))
        self.categories.put(slots, self._get_name_ids([video.category for video in videos]))

    def gather_headings(self, slots: Slots) -> tuple[Array, Array]:
        """Return the offsets and the concatenated stems of the videos' titles and categories."""
        offsets, words = self.words.gather(slots)
        rows = offsets_to_row_indices(offsets)
        in_heading = np.arange(len(words)) - offsets[rows] < self.heading_lengths[slots][rows]
        return lengths_to_offsets(in_heading)[offsets], words[in_heading]

    def erase(self, slots: Slots) -> None:
        self.put(slots, [Video("")] * len(slots))

    def _get_name_ids(self, names: list[str]) -> list[Sequence[int]]:
        ids = self._name_ids.add(list(map(hash_name, names))).tolist()
        return [(name_id,) if name else () for name, name_id in zip(names, ids, strict=True)]


def hash_name(name: str) -> int:
    """Return the 62-bit key of a channel's or a category's name, or 0 if it is empty."""
    return hash_video_id(normalize_text(name)) if name else 0

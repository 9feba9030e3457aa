"""A synthetic site shaped like the first paper's log (Yao et al. 2013, section 5)."""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from coclick.arrays.types import Array
from coclick.events.records import Click, Video

VOCABULARY_SIZE = 100_000
_VIDEOS_PER_QUERY_EXPONENT, _CLICKS_EXPONENT = 2.23, 2.43
_QUERIES_PER_VIDEO = 0.75
# With this cap the law gives the paper's mean of about 4 videos per query.
_MAX_VIDEOS_PER_QUERY = 1000
_VIDEOS_PER_TOPIC, _WORDS_PER_TOPIC = 200, 40
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]
WORDS = np.array(
    ["".join(parts) for parts in islice(product(_SYLLABLES, repeat=3), VOCABULARY_SIZE)]
)


class SyntheticSite:
    """A topic is a range of videos with its own frequent words, which are also its tags."""

    def __init__(self, size: int, seed: int = 1) -> None:
        self.size, self._random = size, np.random.default_rng(seed)
        topic_count = size // _VIDEOS_PER_TOPIC + 1
        self._topic_words = self._random.integers(
            VOCABULARY_SIZE, size=(topic_count, _WORDS_PER_TOPIC)
        )
        queries = int(size * _QUERIES_PER_VIDEO)
        anchor_videos = self._random.integers(size, size=queries)
        words = np.hstack(
            [self._sample_topic_words(anchor_videos, 2), self._sample_common_words(queries, 1)]
        )
        self.queries = [" ".join(query) for query in WORDS[words].tolist()]
        degrees = self._sample_power_law(_VIDEOS_PER_QUERY_EXPONENT, queries, _MAX_VIDEOS_PER_QUERY)
        edge_queries = self._random.permutation(np.repeat(np.arange(queries), degrees))
        # A query's videos are of its topic, unless there are too many. 5% are random.
        span = np.maximum(degrees[edge_queries] * 4, _VIDEOS_PER_TOPIC)
        topic_videos = anchor_videos[
            edge_queries
        ] // _VIDEOS_PER_TOPIC * _VIDEOS_PER_TOPIC + self._random.integers(span)
        random_videos = self._random.integers(size, size=len(edge_queries))
        clicked = np.where(
            self._random.random(len(edge_queries)) < 0.05, random_videos, topic_videos % size
        )
        # The query, video and clicks of each edge, in a random order.
        self.edges = np.column_stack(
            [edge_queries, clicked, self._sample_power_law(_CLICKS_EXPONENT, len(edge_queries))]
        )

    def _sample_power_law(self, exponent: float, count: int, maximum: int = 10_000) -> Array:
        draws = (1 - self._random.random(count)) ** (-1 / (exponent - 1))
        return np.asarray(np.minimum(draws, maximum), np.int64)

    def _sample_topic_words(self, videos: Array, count: int) -> Array:
        ranks = (_WORDS_PER_TOPIC * self._random.random((len(videos), count)) ** 2).astype(np.int64)
        return np.asarray(self._topic_words[videos[:, None] // _VIDEOS_PER_TOPIC, ranks])

    def _sample_common_words(self, rows: int, count: int) -> Array:
        """Sample word indices by Zipf's law, excluding the 50 most frequent as stop words."""
        return np.asarray(
            50 * (VOCABULARY_SIZE / 50) ** self._random.random((rows, count)), np.int64
        )

    def iter_videos(self) -> Iterator[Video]:
        """Yield videos with 6-word titles and 14-word descriptions. A third have no tags."""
        for indices in np.array_split(np.arange(self.size), self.size // 10_000 + 1):
            words = np.stack(
                [
                    self._sample_topic_words(indices, 10),
                    self._sample_common_words(len(indices), 10),
                ],
                axis=2,
            )
            texts = WORDS[words.reshape(len(indices), -1)].tolist()
            tags = WORDS[self._sample_topic_words(indices, 6)].tolist()
            for index, text, video_tags in zip(indices.tolist(), texts, tags, strict=True):
                given = tuple(dict.fromkeys(video_tags)) if index % 3 else ()
                yield Video(f"v{index}", " ".join(text[:6]), " ".join(text[6:]), given)

    def iter_click_log(self) -> Iterator[Click]:
        """Yield one row per edge, with its count, as in the paper."""
        for chunk in np.array_split(self.edges, len(self.edges) // 10_000 + 1):
            for query, video, count in chunk.tolist():
                yield Click(f"v{video}", self.queries[query], count=count)

    def sample_clicks(self, count: int, with_users: bool = False) -> list[Click]:
        """Sample `count` single clicks from the edges, in proportion to their weights."""
        cumulative_clicks = np.cumsum(self.edges[:, 2])
        sampled_edges = self.edges[
            np.searchsorted(
                cumulative_clicks, self._random.integers(cumulative_clicks[-1], size=count), "right"
            )
        ]
        user_ids = self._random.integers(self.size, size=count).tolist()
        return [
            Click(f"v{video}", self.queries[query], f"u{user_id}" if with_users else "")
            for (query, video, _), user_id in zip(sampled_edges.tolist(), user_ids, strict=True)
        ]

"""Input size limits. An input that exceeds one is rejected, never truncated."""

MAX_RECORD_BYTES = 4 * 2**20
MAX_EVENTS_PER_RECORD = 50_000
MAX_NESTING_DEPTH = 32
MAX_ID_CHARS = 2048
MAX_QUERY_CHARS = 1000
MAX_TITLE_CHARS = 2000
MAX_DESCRIPTION_CHARS = 100_000
# Ten hours of speech with SRT or WebVTT timestamps. Only its keywords are stored.
MAX_TRANSCRIPT_CHARS = 1_000_000
MAX_TAG_CHARS = 200
MAX_TAGS_PER_VIDEO = 1000
# Keeps any video record and any result within Kafka's default 1 MB.
MAX_TOTAL_TAG_CHARS = 50_000
MAX_VIDEOS_PER_CLICK = 100
MAX_CLICK_COUNT = 10**9

"""Tag a video catalogue from the clicks on it. The processes are in `coclick_workers`."""

from typing import Any

from coclick.errors import CoclickError

__all__ = ["CoclickError", "tag"]


def tag(
    videos: object = None, clicks: object = None, verdicts: object = None, **settings: object
) -> Any:
    """Tag a catalogue. `settings` are those of `coclick tag`: `min_score=0.3`, `field={...}`.

    `videos`, `clicks` and `verdicts` are each a path, a list of dictionaries, or an Arrow, pandas
    or Polars table, or a list of several of these. Returns a `pyarrow.Table` with a row for each
    video and tag: `video`, `title`, `tag`, `confidence` and `given`. Raises `CoclickError` for
    invalid input.
    """
    # Imported lazily to keep `import coclick` fast.
    from coclick_workers import library

    return library.tag(videos, clicks, verdicts, settings)

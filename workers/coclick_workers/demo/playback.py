"""Stream the sample through the embedded pipeline in stages, and report the results."""

from collections.abc import Iterator

from coclick.events.records import Click, Result
from coclick_workers.demo.sample import DEFAULT_VISIT_COUNT, Sample, make_sample
from coclick_workers.embedded import EmbeddedPipeline

_STAGE_CLICK_FRACTIONS = (0.0, 0.03, 1.0)
_EXAMPLE_COUNT = 4
_CLICKS_PER_SECOND = 8


def stream_sample(pipeline: EmbeddedPipeline, sample: Sample) -> Iterator[str]:
    """Ingest `sample` in stages, retagging after each. Yield the lines to print."""
    untagged = [video for video in sample.videos if not video.tags]
    examples = [video for video in untagged if not video.description][: _EXAMPLE_COUNT - 1]
    examples.append(next(video for video in untagged if video.description))
    yield (
        f"A synthetic video site: {len(sample.videos):,} videos, {len(untagged):,} untagged,"
        f" and {len(sample.clicks):,} generated clicks."
    )
    pipeline.ingest_events(sample.videos)
    end = 0
    for fraction in _STAGE_CLICK_FRACTIONS:
        start, end = end, round(fraction * len(sample.clicks))
        pipeline.ingest_events(sample.clicks[start:end])
        pipeline.train_and_retag()
        results = {result.video: result for result in pipeline.export_results()}
        top_tags = [(video.video, results[video.video].tags[:1]) for video in untagged]
        hit_count = sum(tag.tag in sample.truth[video] for video, tags in top_tags for tag in tags)
        yield f"\nAfter {end:,} clicks, the first tag fits {hit_count} of those {len(untagged)}."
        for video in examples:
            tags_text = _format_top_tags(results[video.video])
            yield f"  {video.video}  {video.title[:36]:<36}  {tags_text}"
    yield "\nNext: coclick tag --videos FILE --clicks FILE, on your own data."


def generate_live_clicks(sample: Sample) -> Iterator[list[Click]]:
    """Yield one batch of new clicks per second of playback, for over half an hour."""
    clicks = make_sample(visit_count=2 * DEFAULT_VISIT_COUNT).clicks[len(sample.clicks) :]
    for start in range(0, len(clicks), _CLICKS_PER_SECOND):
        yield clicks[start : start + _CLICKS_PER_SECOND]


def _format_top_tags(result: Result) -> str:
    return ", ".join(f"{tag.tag} {tag.score:.2f}" for tag in result.tags[:3]) or "(no tags yet)"

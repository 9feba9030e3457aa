"""The tables and conclusions of an `EvaluationReport`, shared by the text and HTML output."""

from collections.abc import Iterator
from typing import NamedTuple

from coclick.evaluation.agreement import MIN_MATCHED_VIDEOS, TagAgreement
from coclick.evaluation.holdout import MIN_TAGGED_VIDEOS, Task
from coclick.evaluation.metrics import DEFAULT_DEPTH, NDCG_DEPTHS
from coclick.signals.query_match import QUERY_METHODS
from coclick_workers.evaluate.experiment import EvaluationReport
from coclick_workers.evaluate.search import WITH_TAGS, WITH_TERMS, SearchReport
from coclick_workers.runtime.logs import replace_unprintable

# None means that the metric is undefined.
Cell = float | int | None

TASK_DESCRIPTIONS: dict[Task, str] = {
    "assignment": "videos with all tags held out",
    "enrichment": "videos with half of their tags held out",
    "ranking": "videos with wrong tags mixed into their own",
}
_AGREEMENT_LEVELS = (0.6, 0.8)
_MAX_TEXT_AGREEMENT_ROWS, _MAX_LABEL_CHARS = 10, 44


class Table(NamedTuple):
    title: str
    # The first column holds the row labels.
    columns: list[str]
    rows: dict[str, list[Cell]]
    # The indices of the cells in which higher is better.
    comparable_columns: range = range(0)


def format_cell(cell: Cell) -> str:
    return "-" if cell is None else f"{cell:,}" if isinstance(cell, int) else f"{cell:.3f}"


def format_scope(report: EvaluationReport) -> str:
    held_out = report.tasks["assignment"].videos
    return (
        f"{report.videos:,} videos, {report.tagged:,} of them tagged;"
        f" {held_out:,} held out with seed {report.seed}."
    )


def iter_conclusions(report: EvaluationReport) -> Iterator[str]:
    gain = report.tasks["assignment"].gain_from_clicks
    yield (
        f"Clicks change the blend's assignment NDCG@{DEFAULT_DEPTH} by {gain.ndcg:+.3f}"
        f" ± {gain.margin:.3f} (95% interval)."
    )
    yield f"Of the methods that --method accepts, {report.best_method} ranks tags best."
    if report.completeness is not None:
        yield (
            f"The catalogue lists about {report.completeness:.0%} of the relevant tags, estimated"
            " from the most confident predictions. Precision counts an unlisted tag as wrong."
        )
    for group, summary in report.publication.items():
        if summary.videos:
            yield (
                f"At --min-score {report.min_score:g}, {report.method} adds {summary.tags:,} tags"
                f" to {summary.gaining:,} of {summary.videos:,} {group} videos."
            )
    if (untagged := report.publication["untagged"]).videos:
        yield f"That leaves {untagged.videos - untagged.gaining:,} of the untagged videos empty."
    thresholds = {
        percent / 100: threshold for percent, threshold in report.thresholds_by_percent.items()
    }
    thresholds[report.target_precision] = report.thresholds_by_run[report.method]
    for precision, threshold in sorted(thresholds.items()):
        target = f"a precision of {precision:g}"
        if threshold:
            yield (
                f"With {report.method}, --min-score {threshold.min_score:g} reaches {target}:"
                f" {threshold.tags_per_video:.1f} tags per untagged video,"
                f" at a recall of {threshold.recall:.2f}."
            )
        else:
            yield f"With {report.method}, no --min-score reaches {target} on enough tags."
    if report.calibration:
        yield f"The blend's calibration error is {report.calibration.error:.3f}."
    else:
        yield "There are too few tags to fit the blend, so it gives no confidence."
    for task in TASK_DESCRIPTIONS:
        if task not in report.tasks:
            yield f"Skipped {task}: too few videos have suitable tags."
    if not report.agreement:
        yield (
            f"No tag occurs in the queries of {MIN_MATCHED_VIDEOS} tagged videos,"
            " so agreement is not measured."
        )


def build_task_table(report: EvaluationReport, task: Task) -> Table:
    task_metrics, rows = report.tasks[task], {}
    columns = ["run", *(f"NDCG@{depth}" for depth in NDCG_DEPTHS)]
    for run, run_metrics in task_metrics.runs.items():
        cells: list[Cell] = list(run_metrics.ndcg.values())
        if added := run_metrics.added:
            cells += [added.precision, added.recall, added.f1]
        rows[run] = cells
    title = f"{task.capitalize()}: {task_metrics.videos:,} {TASK_DESCRIPTIONS[task]}"
    if task != "ranking":
        columns += ["precision", "recall", "F1"]
        title += " (precision, recall and F1 of the tags that each run's threshold adds)"
    return Table(title, columns, rows, range(len(columns) - 1))


def build_popularity_table(report: EvaluationReport, task: Task) -> Table:
    task_metrics = report.tasks[task]
    groups = [f"{group} ({count:,})" for group, count in task_metrics.by_popularity.items()]
    return Table(
        f"Head and tail: {task} NDCG@{DEFAULT_DEPTH} by click count",
        ["run", *groups],
        {
            run: list(run_metrics.by_popularity.values())
            for run, run_metrics in task_metrics.runs.items()
        },
        range(len(groups)),
    )


def build_threshold_table(report: EvaluationReport) -> Table:
    return Table(
        f"The lowest --min-score with an assignment precision of {report.target_precision:g}",
        ["run", "min-score", "precision", "recall", "tags per video"],
        {
            run: [point.min_score, point.precision, point.recall, point.tags_per_video]
            if point
            else [None] * 4
            for run, point in report.thresholds_by_run.items()
        },
        range(2, 4),
    )


def build_query_method_table(report: EvaluationReport) -> Table:
    rows: dict[str, list[Cell]] = {}
    for method in QUERY_METHODS:
        shares = [tag.methods[method].share for tag in report.agreement if method in tag.methods]
        counts = [sum(share >= level for share in shares) for level in _AGREEMENT_LEVELS]
        rows[method] = [len(shares), *counts]
    return Table(
        f"Tags that queries assign to at least {MIN_MATCHED_VIDEOS} videos, by agreement",
        ["method", "tags", *(f"at least {level}" for level in _AGREEMENT_LEVELS)],
        rows,
    )


def build_agreement_table(report: EvaluationReport, limit: int) -> Table:
    def get_cells(tag: TagAgreement) -> list[Cell]:
        agreements = map(tag.methods.get, QUERY_METHODS)
        return [tag.videos, *(entry.share if entry else None for entry in agreements)]

    rows = {tag.tag: get_cells(tag) for tag in report.agreement[:limit]}
    title = (
        f"Agreement by tag, most frequent first: {len(rows):,} of {len(report.agreement):,} tags"
    )
    return Table(title, ["tag", "videos", *QUERY_METHODS], rows)


def iter_search_conclusions(search: SearchReport) -> Iterator[str]:
    for run, subject in ((WITH_TAGS, "Added tags"), (WITH_TERMS, "Added tags and search terms")):
        gain = search.runs[run].ndcg_gain
        yield (
            f"{subject} change the search NDCG@{DEFAULT_DEPTH} by {gain.mean:+.3f}"
            f" ± {gain.margin:.3f} (95% interval)."
        )
    if search.split == "query":
        yield (
            "The log cannot be split by time, so whole queries are held out."
            " The gain on repeated queries is not measured."
        )
    if search.tagged < MIN_TAGGED_VIDEOS:
        yield (
            f"Skipped the tagging tasks: they need {MIN_TAGGED_VIDEOS} tagged videos, and there"
            f" are {search.tagged}."
        )


def build_search_table(search: SearchReport) -> Table:
    return Table(
        f"Search: BM25 over {search.videos:,} videos, for {search.clicks:,} clicks on"
        f" {search.queries:,} queries, held out by {search.split}",
        ["indexed", f"NDCG@{DEFAULT_DEPTH}", "±", f"MRR@{DEFAULT_DEPTH}", "±", "no result", "±"],
        {
            run: [
                cell
                for estimate in (metrics.ndcg, metrics.mrr, metrics.no_result)
                for cell in (estimate.mean, estimate.margin)
            ]
            for run, metrics in search.runs.items()
        },
        range(0, 3, 2),
    )


def render_text(report: EvaluationReport | None, search: SearchReport | None = None) -> str:
    sections = [_render_tagging_text(report)] if report else []
    if search:
        sections += [
            "\n".join(iter_search_conclusions(search)),
            _format_table(build_search_table(search)),
        ]
    return "\n\n".join(sections)


def _render_tagging_text(report: EvaluationReport) -> str:
    """Return the scope, then the conclusions, then the tables that support them."""
    tables = [build_task_table(report, task) for task in report.tasks]
    tables += [build_popularity_table(report, "assignment"), build_threshold_table(report)]
    if report.agreement:
        tables += [
            build_query_method_table(report),
            build_agreement_table(report, _MAX_TEXT_AGREEMENT_ROWS),
        ]
    conclusions = "\n".join(iter_conclusions(report))
    return "\n\n".join([format_scope(report), conclusions, *map(_format_table, tables)])


def _format_table(table: Table) -> str:
    lines = [table.columns]
    for label, cells in table.rows.items():
        lines.append([replace_unprintable(label)[:_MAX_LABEL_CHARS], *map(format_cell, cells)])
    label_width, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    padded = ([label.ljust(label_width), *map(str.rjust, rest, widths)] for label, *rest in lines)
    return "\n".join([table.title, *map("  ".join, padded)])

"""Renders an `EvaluationReport` as one self-contained HTML page without scripts."""

from collections.abc import Iterator

from jinja2 import Environment, PackageLoader, StrictUndefined

from coclick.evaluation.metrics import DEFAULT_DEPTH, NDCG_DEPTHS
from coclick_workers.evaluate import tables
from coclick_workers.evaluate.experiment import EvaluationReport, TaskMetrics
from coclick_workers.evaluate.plots import Axis, Line, Plot
from coclick_workers.evaluate.runs import WITHOUT_CLICKS
from coclick_workers.evaluate.search import SearchReport
from coclick_workers.evaluate.tables import Table

_UNIT_TICKS = (0, 0.2, 0.4, 0.6, 0.8, 1)
# The CSS classes of the runs that are plotted.
_RUN_STYLES = {
    "most frequent": "grey dashed",
    "pls+wn": "purple",
    "coclick+wn": "green",
    "psvs+wn": "red",
    "cosine+wn": "amber",
    WITHOUT_CLICKS: "blue dashed",
    "blend": "blue",
}


def render_html(report: EvaluationReport | None, search: SearchReport | None = None) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(format_cell=tables.format_cell, find_best_cells=_find_best_cells)
    return environment.get_template("report.html").render(
        report=report,
        search=search,
        tables=tables,
        depth=DEFAULT_DEPTH,
        score_plots=_iter_score_plots(report) if report else (),
        build_depth_plot=_build_depth_plot,
        get_ndcg_by_run=_get_ndcg_by_run,
    )


def _iter_score_plots(report: EvaluationReport) -> Iterator[Plot]:
    if report.calibration:
        bins = [(entry.confidence, entry.precision) for entry in report.calibration.bins]
        lines = [
            Line("perfect", "grey dashed", [(0, 0), (1, 1)], has_markers=False),
            Line("blend", "blue", bins),
        ]
        yield Plot(
            "Calibration", Axis("confidence", _UNIT_TICKS), Axis("precision", _UNIT_TICKS), lines
        )
    if curve := report.precision_curve:
        target = [(0, report.target_precision), (1, report.target_precision)]
        recall = [(point.min_score, point.recall) for point in curve]
        precision = [(point.min_score, point.precision or 0) for point in curve]
        lines = [
            Line("target precision", "grey dashed", target, has_markers=False),
            Line("recall", "amber", recall, has_markers=False),
            Line("precision", "blue", precision, has_markers=False),
        ]
        title = f"Precision and recall by --min-score, with {report.method}"
        yield Plot(title, Axis("--min-score", _UNIT_TICKS), Axis("fraction", _UNIT_TICKS), lines)


def _build_depth_plot(task_metrics: TaskMetrics) -> Plot:
    runs = task_metrics.runs
    lines = [Line(run, style, list(runs[run].ndcg.items())) for run, style in _RUN_STYLES.items()]
    ndcg = Axis.from_values("NDCG", [value for line in lines for _, value in line.points])
    return Plot("NDCG by depth", Axis("depth", NDCG_DEPTHS), ndcg, lines)


def _get_ndcg_by_run(task_metrics: TaskMetrics) -> dict[str, float]:
    return {run: metrics.ndcg[DEFAULT_DEPTH] for run, metrics in task_metrics.runs.items()}


def _find_best_cells(table: Table) -> dict[int, str]:
    """Return each comparable column's maximum as text, so that ties after rounding all match."""
    return {
        column: tables.format_cell(max(cells[column] or 0.0 for cells in table.rows.values()))
        for column in table.comparable_columns
    }

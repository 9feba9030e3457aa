"""Print the dashboard, built with Grafana's SDK. `make generated` saves it for provisioning."""

from itertools import count

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueColorMode
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DataSourceRef,
    VariableRefresh,
)

DATASOURCE = DataSourceRef("prometheus", "$datasource")
Panel = stat.Panel | timeseries.Panel


def format_selector(metric: str, *matchers: str) -> str:
    selector = ", ".join(['job="$job"', *matchers])
    return f"coclick_{metric}{{{selector}}}"


def format_rate(metric: str, by: str, *matchers: str) -> str:
    return f"sum by ({by}) (rate({format_selector(metric, *matchers)}[$__rate_interval]))"


def format_quantile(quantile: float, metric: str, by: str = "le") -> str:
    return f"histogram_quantile({quantile}, {format_rate(f'{metric}_bucket', by)})"


def build_stat_panel(title: str, unit: str, expression: str) -> Panel:
    query = prometheus.Dataquery().ref_id("A").expr(expression).instant()
    panel = stat.Panel().title(title).unit(unit).with_target(query)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.color_mode(BigValueColorMode.NONE).span(4).height(4)


def build_graph_panel(title: str, unit: str, queries: dict[str, str]) -> Panel:
    """Build a time series panel. `queries` maps each legend to its PromQL expression."""
    panel = timeseries.Panel().title(title).unit(unit).min(0).span(8).height(8)
    for ref_id, (legend, expression) in zip("ABC", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(ref_id).expr(expression)
        panel.with_target(query.legend_format(legend))
    return panel


ROWS = {
    "Now": [
        build_stat_panel("Videos", "short", f"sum({format_selector('published_videos')})"),
        build_stat_panel(
            "Videos with a tag",
            "percentunit",
            f"sum({format_selector('tagged_videos')}) / sum({format_selector('published_videos')})",
        ),
        build_stat_panel(
            "Model age", "s", f"time() - min({format_selector('model_timestamp_seconds')})"
        ),
        build_stat_panel(
            "Input awaiting a model", "s", f"max({format_selector('unlearnt_input_age_seconds')})"
        ),
        build_stat_panel(
            "Paused topics", "none", f"sum(max by (topic) ({format_selector('topic_paused')}))"
        ),
        build_stat_panel(
            "Waiting for replay", "bool_yes_no", f"max({format_selector('waiting_for_replay')})"
        ),
    ],
    "Input": [
        build_graph_panel(
            "Events", "cps", {"{{kind}} {{outcome}}": format_rate("events_total", "kind, outcome")}
        ),
        build_graph_panel(
            "Rejects",
            "cps",
            {"{{reason}}": format_rate("events_total", "reason", 'outcome="rejected"')},
        ),
        build_graph_panel(
            "Lag",
            "short",
            {
                "{{topic}} {{partition}}": (
                    f"max by (topic, partition) ({format_selector('lag_records')})"
                )
            },
        ),
    ],
    "Results": [
        build_graph_panel(
            "From click to result",
            "s",
            {
                "median": format_quantile(0.5, "result_delay_seconds"),
                "95th percentile": format_quantile(0.95, "result_delay_seconds"),
            },
        ),
        build_graph_panel(
            "Videos retagged", "cps", {"{{outcome}}": format_rate("results_total", "outcome")}
        ),
        build_graph_panel(
            "Retag backlog", "short", {"videos": f"sum({format_selector('retag_backlog_videos')})"}
        ),
        build_graph_panel(
            "Full retag progress",
            "percentunit",
            {"{{instance}}": format_selector("sweep_progress_ratio")},
        ),
        build_graph_panel(
            "Blend precision, top 5 on held-out videos",
            "percentunit",
            {"precision": f"max({format_selector('blend_precision_ratio')})"},
        ),
        build_graph_panel(
            "Precision that editors find, with its 95% interval",
            "percentunit",
            {"{{bound}}": f"max by (bound) ({format_selector('editor_precision_ratio')})"},
        ),
        build_graph_panel(
            "Verdicts on sampled tags",
            "short",
            {"verdicts": f"max({format_selector('sampled_verdicts')})"},
        ),
        build_graph_panel(
            "Fastest-spreading tag, growth within the hour",
            "percentunit",
            {"growth": f"max({format_selector('tag_spread_ratio')})"},
        ),
    ],
    "PSVS": [
        build_graph_panel(
            "Triplets",
            "cps",
            {
                "sent": format_rate("triplets_sent_total", "job"),
                "trained, {{source}}": format_rate("triplets_trained_total", "source"),
            },
        ),
        build_graph_panel(
            "Training loss", "none", {"loss": f"max({format_selector('training_loss')})"}
        ),
        build_graph_panel(
            "Held-out accuracy",
            "percentunit",
            {"accuracy": f"max({format_selector('heldout_accuracy_ratio')})"},
        ),
    ],
    "Workers and Redis": [
        build_graph_panel(
            "Batch time, 95th percentile",
            "s",
            {"{{worker}}": format_quantile(0.95, "batch_duration_seconds", "worker, le")},
        ),
        build_graph_panel(
            "Time since the last step",
            "s",
            {
                "{{worker}} {{instance}}": (
                    f"time() - {format_selector('last_step_timestamp_seconds')}"
                )
            },
        ),
        build_graph_panel(
            "Failed steps", "cps", {"{{worker}}": format_rate("retries_total", "worker")}
        ),
        build_graph_panel(
            "Redis round trip",
            "s",
            {
                "median": format_quantile(0.5, "redis_duration_seconds"),
                "99th percentile": format_quantile(0.99, "redis_duration_seconds"),
            },
        ),
        build_graph_panel(
            "Redis memory", "bytes", {"used": f"max({format_selector('redis_memory_used_bytes')})"}
        ),
        build_graph_panel(
            "Redis memory, fraction of maxmemory",
            "percentunit",
            {"fullest node": f"max({format_selector('redis_memory_used_ratio')})"},
        ),
    ],
}


def build_dashboard() -> dashboard.Dashboard:
    jobs = dashboard.QueryVariable("job").label("Deployment").datasource(DATASOURCE)
    jobs.query("label_values(coclick_last_step_timestamp_seconds, job)")
    board = (
        dashboard.Dashboard("coclick")
        .uid("coclick")
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(jobs.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED))
    )
    ids = count(1)
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(panel.id(next(ids)).datasource(DATASOURCE))
    return board


if __name__ == "__main__":
    print(JSONEncoder(sort_keys=True, indent=1).encode(build_dashboard().build()))

"""`coclick status`."""

import json
from contextlib import closing

import click

from coclick_workers.cli.options import json_flag, with_settings
from coclick_workers.config.settings import Settings
from coclick_workers.runtime.logs import replace_unprintable


@click.command()
@json_flag
@click.option("--wait", is_flag=True, help="First wait until all input so far is published.")
@click.option("--settled", is_flag=True, help="Also wait for a new model and a full retag.")
@click.option("--timeout", type=click.FloatRange(0), help="Maximum number of seconds to wait.")
@with_settings("kafka", "redis")
def status(
    settings: Settings, as_json: bool, wait: bool, settled: bool, timeout: float | None
) -> None:
    """Show counts, consumer lag, the model's age, and problems."""
    from coclick_workers.admin.status.monitor import StatusMonitor, run_wait_steps
    from coclick_workers.config.topics import Topics
    from coclick_workers.runtime.connections import open_log, open_store

    topics, store = Topics(settings), open_store(settings)
    with closing(open_log(settings)) as log:
        monitor = StatusMonitor(topics, log, store)
        if wait or settled:
            topics.ensure_all(log)
            run_wait_steps(
                monitor.wait_until_converged if settled else monitor.wait_until_published,
                timeout,
                monitor.find_problems,
            )
        report = monitor.build_report()
    if as_json:
        click.echo(json.dumps(report))
        return
    model, lag, problems = map(report.pop, ("model", "lag", "problems"))
    fields = {name.replace("_", " "): f"{count:,}" for name, count in report.items()}
    fields["lag"] = ", ".join(f"{worker} {record_count:,}" for worker, record_count in lag.items())
    fields["model"] = f"{model['id']}, {model['age_seconds']:,.0f} s old" if model else "none yet"
    fields["model"] += ", pinned" if model and model["pinned"] else ""
    rows = [*fields.items(), *(("problem", replace_unprintable(problem)) for problem in problems)]
    click.echo("\n".join(f"{name:<16} {value}" for name, value in rows))

"""`mltk runs`."""

from datetime import datetime
from pathlib import Path
from typing import Any

import click

from mltk.cli import flags
from mltk.cli.printing import print_json, print_table


@click.command("runs")
@flags.as_json
def command(as_json: bool) -> None:
    """List the runs in runs/ and in this folder, newest first."""
    from mltk.core.runs.store import MODEL, nearby

    runs = [_summary(folder, record, (folder / MODEL).exists()) for folder, record in nearby()]
    if as_json:
        print_json(runs)
    elif not runs:
        click.echo("There is no run here. `mltk train` makes one.")
    else:
        print_table(list(runs[0]), (list(run.values()) for run in runs))


def _summary(folder: Path, record: dict[str, Any], exported: bool) -> dict[str, Any]:
    path, scores = record["data"]["data"]["path"], record.get("metrics", {}).get("valid", {})
    metric = next(iter(scores.get("baseline", ())), None)
    when = datetime.fromisoformat(record.get("finished", record["started"])).astimezone()
    state = "exported" if exported else "trained"
    return {
        "run": str(folder),
        "family": record["family"],
        "data": Path(path).name if path else record["example"] or "in memory",
        "date": f"{when:%Y-%m-%d %H:%M}",
        "metric": metric,
        "score": scores.get(metric),
        "state": state if "finished" in record else "unfinished",
    }

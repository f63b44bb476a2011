"""Terminal output of the commands `list` and `compare`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rich.cells import cell_len, set_cell_size

from sweep.cli.terminal import print_message, print_result
from sweep.results.comparison import Comparison
from vae.evaluation.metrics import format_metric
from vae.support.formatting import format_bytes

_SECONDS_PER_UNIT = {"d": 86_400, "h": 3600, "min": 60}


def print_sweep_list(summaries: Sequence[dict[str, Any]]) -> None:
    """Print the result of `list_sweeps` as a table, followed by the errors of damaged sweeps."""
    if not summaries:
        print_message("There is no sweep in this workspace. Start one with python -m sweep.run SPEC")
        return
    rows = [["sweep", "data", "state", "trials", "best", "last run", "size"]]
    for summary in summaries:
        best_score = f"{summary['metric']} {format_metric(summary['score'])}" if summary["best"] else ""
        age, size = _format_age(summary["last_run"]), format_bytes(summary["bytes"])
        values = [summary["name"], summary["data"], summary["state"], summary["trials"], best_score, age, size]
        rows.append(["" if value is None else str(value) for value in values])
    print_result(*_align_columns(rows), *(summary["error"] for summary in summaries if summary["error"]))


def print_comparison(comparison: Comparison, page_path: Path) -> None:
    """Print the tables and notes of `comparison`, and the path of its HTML page."""
    rows = [["", *comparison.names]]
    for heading, table in comparison.tables.items():
        rows += [["", "", ""], [heading, "", ""], *([f"  {row.label}", *row.format_values()] for row in table)]
    print_result(*_align_columns(rows), "", *comparison.notes, "", f"Curves and samples: {page_path}")


def _format_age(iso_timestamp: str | None) -> str | None:
    if iso_timestamp is None:
        return None
    age_seconds = (datetime.now(UTC) - datetime.fromisoformat(iso_timestamp)).total_seconds()
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if age_seconds >= unit_seconds:
            return f"{age_seconds // unit_seconds:.0f} {unit} ago"
    return "just now"


def _align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows]

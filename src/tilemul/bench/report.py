"""Rows as a table, as JSON and as a plot."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rich import box
from rich.table import Table

from .run import OURS, Row


def table(rows: Sequence[Row], title: str) -> Table:
    peers = list(dict.fromkeys(name for row in rows for name in row.seconds if name != OURS))
    result = Table("case", "kernel", title=title, box=box.MARKDOWN)
    for heading in (
        "time",
        "rate",
        "of limit",
        "scratch",
        *(f"vs {peer}" for peer in peers),
        "error",
    ):
        result.add_column(heading, justify="right")
    result.add_column(f"{peers[0]}'s" if peers else "", justify="right")
    for row in rows:
        result.add_row(
            row.case,
            row.kernel,
            duration(row),
            rate(row),
            f"{row.share_of_limit:.0%}",
            scratch(row),
            *(f"{row.speedup(peer):.2f}x" if peer in row.seconds else "" for peer in peers),
            *(f"{row.errors[name]:.1e}" for name in (OURS, *peers[:1]) if name in row.errors),
        )
    return result


def duration(row: Row) -> str:
    seconds = row.seconds[OURS]
    return f"{_rounded(seconds * 1e6)} us" if seconds < 1e-3 else f"{_rounded(seconds * 1e3)} ms"


def rate(row: Row) -> str:
    if row.is_bound_by_memory:
        return f"{_rounded(row.bytes / row.seconds[OURS] / 1e9)} GB/s"
    return f"{_rounded(row.flops / row.seconds[OURS] / 1e12)} TOP/s"


def scratch(row: Row) -> str:
    return "" if row.scratch_bytes is None else f"{_rounded(row.scratch_bytes / 2**20)} MiB"


def _rounded(x: float) -> str:
    return f"{x:.3g}" if x < 100 else f"{x:.0f}"


def write_json(rows: Sequence[Row], title: str, path: Path) -> None:
    records = [
        asdict(row)
        | {
            "speedups": {peer: row.speedup(peer) for peer in row.seconds if peer != OURS},
            "share_of_limit": row.share_of_limit,
        }
        for row in rows
    ]
    path.write_text(json.dumps({"title": title, "rows": records}, indent=1) + "\n")


def write_plot(rows: Sequence[Row], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    compared = [(row, row.best_peer) for row in rows if row.best_peer]
    figure = Figure(figsize=(10, 1.5 + 0.3 * len(compared)), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log")  # so that a loss is as long as a like win
    bars = axes.barh(range(len(compared)), [row.speedup(x) - 1 for row, x in compared], left=1)
    axes.bar_label(bars, [f" {row.speedup(peer):.2f}x {peer} " for row, peer in compared])
    axes.set_yticks(range(len(compared)), [row.case for row, _ in compared])
    axes.axvline(1, color="black", linewidth=1)
    axes.use_sticky_edges = False
    axes.margins(x=0.3, y=0.5 / max(len(compared), 1))
    axes.invert_yaxis()
    axes.set_xlabel("the fastest peer's time over tilemul's")
    figure.suptitle(title)
    figure.savefig(path)

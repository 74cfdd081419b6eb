"""Writes the manual's tables from `results/`, which holds files from `tilemul bench --json`.

A table follows a comment that names its rows and then its columns. A file's name stands for all of
its rows, and `name:2` for its third:

    <!-- table: float32 small:2 | time, vs PyTorch -->
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path

from tilemul.bench import report
from tilemul.bench.run import OURS, Row

DOCS = Path(__file__).parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
TABLE = re.compile(r"(<!-- table: (.*) \| (.*) -->\n)(?:\|.*\n)*")


def ratio(row: Row, peer: str) -> str:
    if peer not in row.seconds:
        return ""
    found = row.speedup(peer)
    return f"{found:.2f}x" if found < 10 else f"{found:.0f}x"


def best_ratio(row: Row) -> str:
    peer = row.best_peer or ""
    return f"{ratio(row, peer)} {peer.replace('compiled', 'torch.compile')}".strip()


COLUMNS: dict[str, Callable[[Row], str]] = {
    "kernel": lambda row: row.kernel.split()[-1],
    "time": report.duration,
    "rate": report.rate,
    "scratch": report.scratch,
    "of the limit": lambda row: f"{row.share_of_limit:.0%}",
    "vs the best peer": best_ratio,
    "error": lambda row: f"{row.errors[OURS]:.1e}",
    "PyTorch's": lambda row: f"{row.errors['PyTorch']:.1e}",
}


def rows(names: str) -> Iterator[Row]:
    for name in names.split():
        stem, _, number = name.partition(":")
        found = json.loads((DOCS / "results" / f"{stem}.json").read_text())["rows"]
        for record in [found[int(number)]] if number else found:
            yield Row(*(record[field.name] for field in fields(Row)))


def table(match: re.Match[str]) -> str:
    comment, names, columns = match[1], match[2], match[3].split(", ")
    lines = [["case", *columns], ["---", *("---" if x == "kernel" else "---:" for x in columns)]]
    for row in rows(names):
        cells = (COLUMNS[x](row) if x in COLUMNS else ratio(row, x[len("vs ") :]) for x in columns)
        lines.append([row.case.removeprefix("matmul, "), *cells])
    return comment + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def current(page: Path) -> str:
    return TABLE.sub(table, page.read_text())


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current(page))

"""Writes the manual's tables from `results/`, which holds files from `tilemul bench --json`.

A table follows a comment that names its rows and then its columns. A file's name stands for all of
its rows, and `name:2` for its third:

    <!-- table: float32 small:2 | time, vs PyTorch -->
"""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
TABLE = re.compile(r"(<!-- table: (.*) \| (.*) -->\n)(?:\|.*\n)*")

Row = dict[str, Any]


def time(row: Row) -> str:
    seconds = row["seconds"]["tilemul"]
    return f"{seconds * 1e6:.0f} us" if seconds < 1e-3 else f"{seconds * 1e3:.4g} ms"


def rate(row: Row) -> str:
    seconds = row["seconds"]["tilemul"]
    if row["is_bound_by_memory"]:
        return f"{row['bytes'] / seconds / 1e9:.0f} GB/s"
    return f"{row['flops'] / seconds / 1e12:.0f} TOP/s"


def ratio(row: Row, peer: str) -> str:
    found = row["speedups"].get(peer)
    return "" if found is None else f"{found:.2f}x" if found < 10 else f"{found:.0f}x"


def best_ratio(row: Row) -> str:
    peer = min(row["speedups"], key=row["speedups"].get, default="")
    return f"{ratio(row, peer)} {peer.replace('compiled', 'torch.compile')}".strip()


COLUMNS: dict[str, Callable[[Row], str]] = {
    "kernel": lambda row: row["kernel"].split()[-1],
    "time": time,
    "rate": rate,
    "of the limit": lambda row: f"{row['share_of_limit']:.0%}",
    "vs the best peer": best_ratio,
    "error": lambda row: f"{row['errors']['tilemul']:.1e}",
    "PyTorch's": lambda row: f"{row['errors']['PyTorch']:.1e}",
}


def rows(names: str) -> Iterator[Row]:
    for name in names.split():
        stem, _, number = name.partition(":")
        found = json.loads((DOCS / "results" / f"{stem}.json").read_text())["rows"]
        yield from [found[int(number)]] if number else found


def table(match: re.Match[str]) -> str:
    comment, names, columns = match[1], match[2], match[3].split(", ")
    lines = [["case", *columns], ["---", *("---" if x == "kernel" else "---:" for x in columns)]]
    for row in rows(names):
        cells = (COLUMNS[x](row) if x in COLUMNS else ratio(row, x[len("vs ") :]) for x in columns)
        lines.append([row["case"].removeprefix("matmul, "), *cells])
    return comment + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def current(page: Path) -> str:
    return TABLE.sub(table, page.read_text())


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current(page))

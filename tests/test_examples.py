"""Every example runs, and so does every Python block of the manual.

A page's blocks run in order, as one program. A block is left out if the line above it is a comment
such as `<!-- needs: cuda, torch -->` and one of those is missing.
"""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from places import why_missing

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(?:<!-- needs: ([^\n]*) -->\n)?```python\n(.*?)^```$", re.M | re.S)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def output_of(program, folder):
    done = subprocess.run([sys.executable, program], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(example, tmp_path):
    assert output_of(example, tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda path: path.name
)
def test_a_pages_code_runs(page, tmp_path):
    text = page.read_text()
    blocks = BLOCK.findall(text)
    assert len(blocks) == text.count("```python"), "a block is indented or left open"
    runnable = [
        code for needs, code in blocks if not any(map(why_missing, re.findall(r"[\w.]+", needs)))
    ]
    if not runnable:
        pytest.skip("every block needs something that is missing")
    (tmp_path / "page.py").write_text("\n".join(runnable))
    output_of(tmp_path / "page.py", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_a_pages_tables_show_the_results(page):
    current = runpy.run_path(ROOT / "docs" / "tables.py")["current"]
    assert page.read_text() == current(page), "run docs/tables.py"

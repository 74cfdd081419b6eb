"""Imports point one way, and `import tilemul` is light."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tilemul

ROOT = Path(tilemul.__file__).parent
# A part may import itself and the lines under its own. A module belongs to its longest prefix here.
LAYERS = [
    "__init__ __main__",
    "cli",
    "bench npy",
    "torch",
    "api",
    "torch.watched scale.dask",
    "torch.gradients",
    "torch.operators matrix",
    "calls description printing",
    "frameworks",
    "backends",
    "backends.cpu backends.cuda backends.webgpu",
    "scale inplace digits dlpack",
    "rules",
    "problem dtypes",
    "layout",
]
DEPTHS = {part: depth for depth, line in enumerate(LAYERS) for part in line.split()}


def part_of(name):
    return max((part for part in DEPTHS if f"{name}.".startswith(f"{part}.")), key=len)


def imported_by(path):
    package = ".".join(path.relative_to(ROOT.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{x.name}".removeprefix("tilemul.") for x in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    paths = {".".join(x.relative_to(ROOT).with_suffix("").parts): x for x in ROOT.rglob("*.py")}
    modules = [name for name in paths if part_of(name) in layer.split()]
    assert {part_of(name) for name in modules} == set(layer.split())
    for module in modules:
        own = part_of(module)
        for name in imported_by(paths[module]):
            assert part_of(name) == own or DEPTHS[part_of(name)] > DEPTHS[own], (module, name)


def test_importing_loads_nothing_heavy():
    program = "import sys, tilemul; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = {"cuda", "cupy", "dask", "jax", "ml_dtypes", "rich", "torch", "triton", "wgpu"}
    assert "numpy" in modules
    assert not heavy & set(modules)

"""Installed outside the checkout, from a wheel or a git URL, tilemul is whole and does its job."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
from contract import assert_product, normal
from places import skip_without

ROOT = Path(__file__).parents[1]
OFFLINE = ("--quiet", "--no-index", "--no-deps", "--no-build-isolation")
JOB = """
import sys
for extra in ("cuda", "cupy", "dask", "jax", "matplotlib", "torch", "triton", "wgpu"):
    sys.modules[extra] = None
import numpy as np, tilemul as tm
np.save("from_python.npy", tm.transpose(tm.matmul(np.load("a.npy"), np.load("b.npy"))))
print(tm.__path__[0])
"""


def run(*command, cwd):
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.strip()


def files_under(folder):
    paths = (x for x in folder.rglob("*") if x.is_file() and "__pycache__" not in x.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def environment(tmp_path):
    """It sees this one's packages, but not the checkout."""
    skip_without("hatchling", "pip")
    folder = tmp_path / "environment"
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    borrowed = (path for path in sys.path if path and not Path(path, "tilemul").exists())
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    return folder


def wheel(python, folder):
    run(python, "-m", "pip", "wheel", *OFFLINE, ROOT, cwd=folder)
    (built,) = folder.glob("tilemul-*-py3-none-any.whl")
    return built


def git_url(python, folder):
    """A repository with the checkout as it stands, less what git ignores."""
    repository = folder / "repository"
    shutil.copytree(ROOT / "src", repository / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    settings = ("-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "-m", "Add everything"]):
        run("git", *settings, *command, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy(environment, tmp_path, rng, source):
    python = environment / "bin/python"
    wanted = source(python, tmp_path)
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", wanted, cwd=tmp_path)
    a, b = normal(rng, 30, 20), normal(rng, 20, 10)
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)

    package = Path(run(python, "-c", JOB, cwd=tmp_path))
    assert package.is_relative_to(environment)
    assert_product(np.load(tmp_path / "from_python.npy").T, a, b)
    run(environment / "bin/tilemul", "matmul", "a.npy", "b.npy", "-o", "c.npy", cwd=tmp_path)
    assert_product(np.load(tmp_path / "c.npy"), a, b)

    installed, expected = files_under(package), files_under(ROOT / "src/tilemul")
    assert "py.typed" in installed
    assert installed.keys() == expected.keys()  # shaders too
    assert [name for name in expected if installed[name] != expected[name]] == []

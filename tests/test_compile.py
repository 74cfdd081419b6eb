"""Every kernel compiles for every generation, with the installed Triton and no GPU."""

import json
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from places import skip_without
from problems import GPUS

import tilemul

SHARED_LIMITS = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10, 100: 227 << 10, 120: 99 << 10}
HERE = Path(__file__).parent


def run_python(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment | variables,
        cwd=HERE,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@cache
def compiled(arch):
    skip_without("triton", "cuda.bindings")
    return json.loads(run_python("compile_kernels.py", arch))


@pytest.mark.parametrize("arch", GPUS)
def test_every_kernel_compiles_and_fits(arch):
    sources = (Path(tilemul.__file__).parent / "backends/cuda/kernels").glob("*.py")
    text = "".join(path.read_text() for path in sources)
    launched = set(re.findall(r"(?:Launch\.of|_launch)\(\s*(\w+),", text)) - {"kernel"}
    missing = launched - {facts["kernel"] for facts in compiled(arch)}
    assert missing == (set() if arch == 90 else {"multiply_planes_hopper", "multiply_limbs_hopper"})
    for facts in compiled(arch):
        assert facts["shared_bytes"] <= SHARED_LIMITS[arch], facts
        assert facts["parameters"] == facts["passed"], facts
        assert not {"atom.", "red."} & set(facts["uses"]), facts
    float64_steps = {use for facts in compiled(arch) for use in facts["uses"] if "n8k4" in use}
    assert ("m16n8k4" in float64_steps) == (arch == 90) and len(float64_steps) <= 1


def test_each_kernel_uses_what_its_name_says():
    for facts in compiled(90):
        name, uses = facts["name"], facts["uses"]
        if name.startswith("shuffle"):
            assert uses == ["shfl.sync.idx" if "product" in name else "shfl.sync.bfly"], facts
        elif name.startswith("shared"):
            assert uses == [".shared"], facts
        elif name.startswith("float32"):
            assert not {"mma.sync", "wgmma"} & set(uses), facts
        elif facts["kernel"].startswith("multiply_planes") or "hopper" in facts["kernel"]:
            assert "wgmma" in uses, facts


LOAD = """
import sys, hashlib
from problems import GPUS, product
from tilemul.backends.cuda import compiler, plan
if "cached" in sys.argv:
    compiler.compile_variant = None
(step,) = plan.plan(product(64, 64, 64), GPUS[80]).steps
(binary,) = compiler.binaries([compiler.Variant.of(step)], 80)
print(binary.name, binary.cubin[:4], hashlib.sha256(binary.cubin).hexdigest())
"""


def test_the_disk_cache_is_shared_and_survives_damage(tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    skip_without("triton")

    def load(*arguments, directory=tmp_path):
        return run_python("-c", LOAD, *arguments, TILEMUL_CACHE_DIR=str(directory))

    with ThreadPoolExecutor() as pool:
        (first,) = set(pool.map(load, ["racing"] * 3))
    assert "ELF" in first
    (file,) = tmp_path.iterdir()
    assert load("cached") == first
    file.write_bytes(file.read_bytes()[:-100])
    assert load() == load("cached") == first
    assert load(directory=file / "cannot be made") == first

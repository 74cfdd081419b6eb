"""One suite over back ends, kernels and frameworks. What cannot run is skipped with its reason."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from places import PLACES, skip_without, why_missing

import tilemul as tm
from tilemul import calls
from tilemul.backends import cuda, webgpu
from tilemul.backends.webgpu.plan import plan as plan_webgpu

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--require",
        default="",
        help="fail unless these are present: cuda, interpreter, triton, torch, cupy, webgpu, "
        "subgroups-N (with commas)",
    )
    parser.addoption("--rounds", type=int, default=1, help="of the differential test")
    parser.addoption("--repeats", type=int, default=1, help="of each call in the differential test")


def pytest_configure(config):
    # Triton decides at import whether it interprets, and asking for a GPU imports it.
    probe = "from cuda.bindings import driver; raise SystemExit(int(driver.cuInit(0)[0]))"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode:
        os.environ["TRITON_INTERPRET"] = "1"
        if not why_missing("triton"):
            import gluon_as_triton

            gluon_as_triton.install()
    for need in filter(None, config.getoption("require").split(",")):
        if why_missing(need):
            raise pytest.UsageError(f"{need} was required, but {why_missing(need)}")
    why_missing("cuda")  # settled before any test puts the interpreter in the GPU's place


def enter(name, monkeypatch):
    place = PLACES[name]
    skip_without(*place.needs)
    if place.interpreted:
        from interpreter import InterpretedDevice

        monkeypatch.setattr(cuda, "device", lambda ordinal: InterpretedDevice())
    if place.backend == "webgpu":
        monkeypatch.setattr(webgpu.device(), "allocate", poisoned_on_adapter)
    return place


def poisoned_on_adapter(size):
    """A buffer from the pool might still hold the right answer, from another test."""
    device = webgpu.device()
    memory = type(device).allocate(device, size)
    device.handle.queue.write_buffer(memory.buffer, 0, np.full(memory.buffer.size, 0xFF, np.uint8))
    return memory


@pytest.fixture(params=PLACES)
def place(request, monkeypatch):
    return enter(request.param, monkeypatch)


@pytest.fixture(params=["interpreter", "torch-cuda", "cupy"])
def device_place(request, monkeypatch):
    return enter(request.param, monkeypatch)


class Route:
    """A place and one of its kernels."""

    def __init__(self, place, kernel):
        self.place, self.kernel = place, kernel
        self.options = {"backend": place.backend, "kernel": kernel}

    def matmul(self, a, b, **options):
        place = self.place
        return place.get(tm.matmul(place.put(a), place.put(b), **self.options, **options))


def routes(*kernels, on_webgpu=()):
    """The CPU, these CUDA kernels in the interpreter and on the GPU, and those `on_webgpu`."""
    pairs = [("numpy", None)]
    pairs += [("interpreter", kernel) for kernel in kernels]
    pairs += [("cupy" if not why_missing("cupy") else "torch-cuda", kernel) for kernel in kernels]
    return fixture_over(pairs + [("webgpu", kernel) for kernel in on_webgpu])


def fixture_over(pairs):
    """A fixture of the Route for each place's name and kernel."""

    @pytest.fixture(params=pairs, ids=lambda pair: f"{pair[0]}-{pair[1] or 'auto'}")
    def fixture(request, monkeypatch):
        name, kernel = request.param
        if (name, kernel) == ("webgpu", "shuffle"):
            skip_without("subgroups")
        return Route(enter(name, monkeypatch), kernel)

    return fixture


float32_route = routes(
    None, "fma", "shared", "shuffle", "split", "split-portable", on_webgpu=("shared", "shuffle")
)
any_type_route = routes(None, "plain", "shared")
skinny_route = routes("stream")
tiny_route = routes("tiny")
named_route = routes("shared", "shuffle", on_webgpu=("shared", "shuffle"))
transpose_route = routes(None, "shared", "realign", "gather", on_webgpu=("shared", "gather"))


@pytest.fixture
def pretend():
    """Changes what the WebGPU planner is told of the adapter, and forgets what it has planned."""
    skip_without("webgpu")
    device = webgpu.device()
    real = device.adapter

    def change(**facts):
        device.adapter = replace(real, **facts)
        calls._prepare.cache_clear()
        plan_webgpu.cache_clear()

    yield change
    change()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def torch_gpu():
    skip_without("cuda", "torch")
    import torch

    torch.manual_seed(0)
    yield torch
    torch.cuda.empty_cache()

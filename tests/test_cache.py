"""A damaged or read-only kernel cache does no harm."""

import pytest
from places import skip_without
from test_compile import run_python

# Triton cannot compile in a process where it interprets, so each test has its own.
START = """
import os, sys
from pathlib import Path
from problems import GPUS, product
from tilemul.backends.cuda import compiler, plan

(step,) = plan.plan(product(64, 64, 64), GPUS[80], "shared").steps
ours, tritons = (Path(os.environ[f"{name}_CACHE_DIR"]) for name in ("TILEMUL", "TRITON"))

def load():
    return compiler.binaries([compiler.Variant.of(step)], 80)

def make_read_only(folder):
    "Permissions would not stop root."
    def refuse(event, arguments):
        opens_to_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if opens_to_write or event in ("os.mkdir", "os.rename", "os.remove"):
            if str(arguments[0]).startswith(str(folder)):
                raise PermissionError(13, "Permission denied", arguments[0])
    sys.addaudithook(refuse)

first = load()
(entry,) = ours.iterdir()
whole = entry.read_bytes()
"""

DAMAGED = """
middle = len(whole) // 2
for damaged in (
    b"",
    whole[:middle],
    whole + b"more",
    bytes(len(whole)),
    whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :],
    whole.replace(b"[", b"[1, ", 1),
):
    entry.write_bytes(damaged)
    assert load() == first
    assert entry.read_bytes() == whole, "it was not mended"
entry.unlink()
entry.mkdir()
assert load() == first
"""

READ_ONLY = """
entry.write_bytes(whole[:-1])
make_read_only(ours)
assert load() == first
assert list(ours.iterdir()) == [entry] and entry.read_bytes() == whole[:-1]
"""

READ_ONLY_AND_FULL = """
make_read_only(ours)
compiler.compile_variant = None
assert load() == first
"""

EMPTY_AND_READ_ONLY = """
entry.unlink()
make_read_only(ours)
assert load() == first
assert not tritons.exists(), "Triton's cache is trusted when it is damaged"
"""


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(DAMAGED, id="damaged"),
        pytest.param(READ_ONLY, id="read-only"),
        pytest.param(READ_ONLY_AND_FULL, id="read-only and full"),
        pytest.param(EMPTY_AND_READ_ONLY, id="read-only and empty"),
    ],
)
def test_a_bad_cache_gives_the_same_machine_code(tmp_path, steps):
    skip_without("triton")
    folders = {f"{name}_CACHE_DIR": str(tmp_path / name) for name in ("TILEMUL", "TRITON")}
    assert run_python("-c", START + steps + "print(first[0].cubin[1:4])", **folders) == "b'ELF'\n"

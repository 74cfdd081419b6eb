"""Runs tests of every CUDA kernel at ragged sizes under compute-sanitizer's memcheck and racecheck.

Its arguments go to pytest. It exits with 1 if a test fails or anything is reported but ROLE_BYTE.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TESTS = [Path(__file__).with_name(f"test_{name}.py") for name in ("differential", "pairs")]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--require", "cuda", *sys.argv[1:]]
# On Hopper, Triton's own prologue hands each warp its role in a byte of shared memory. Barriers
# stand between each write and read of it, but racecheck now and then misses them.
ROLE_BYTE = re.compile(r"Read access at multiply_\w+_hopper\+0x1\w\w ")


def run(job):
    tool, tests = job
    command = ["compute-sanitizer", "--tool", tool, "--print-limit", "0", *PYTEST, *tests]
    # Without PyTorch's cache, each array has its own end.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    races = re.findall(r"Race reported.*\n(?:=+ +and .*\n)*", done.stdout)
    others = [x for x in races if len(ROLE_BYTE.findall(x)) < max(1, x.count("Read access"))]
    is_quiet = re.search(r"SUMMARY: 0 (errors|hazards)", done.stdout) or (races and not others)
    is_clean = done.returncode == 0 and bool(is_quiet)
    verdict = f"clean, with {len(races)} reports on the role byte" if races else "clean"
    print(tool, tests[-1], verdict if is_clean else done.stdout[-5000:] + done.stderr)
    return is_clean


def main():
    listing = [*PYTEST, "--collect-only", *TESTS, "-k", "cupy or torch-cuda"]
    found = subprocess.run(listing, check=True, capture_output=True, text=True).stdout
    by_kernel = {}
    for test in re.findall(r"^\S+::\S+", found, re.M):
        by_kernel.setdefault(re.sub(r"\[\d+|(?<=test_pairs.py).*", "", test), []).append(test)
    jobs = [(tool, tests) for tool in ("racecheck", "memcheck") for tests in by_kernel.values()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return int(not all(list(pool.map(run, jobs))))


if __name__ == "__main__":
    sys.exit(main())

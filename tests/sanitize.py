"""Runs tests of every CUDA kernel at ragged sizes under compute-sanitizer's memcheck and racecheck.

Its arguments go to pytest. It exits with 1 if a test fails or anything is reported.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TESTS = [Path(__file__).with_name(f"test_{name}.py") for name in ("differential", "pairs")]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--require", "cuda", *sys.argv[1:]]


def run(job):
    tool, tests = job
    command = ["compute-sanitizer", "--tool", tool, *PYTEST, *tests]
    # Without PyTorch's cache, each array has its own end.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    is_clean = done.returncode == 0 and bool(re.search(r"SUMMARY: 0 (errors|hazards)", done.stdout))
    print(tool, tests[-1], "clean" if is_clean else done.stdout[-5000:] + done.stderr)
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

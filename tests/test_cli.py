"""The command."""

import errno
import json
import os
import pickle
import resource
import signal
import sys
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import enter
from contract import assert_product, normal
from places import skip_without, why_missing

from tilemul import api, npy
from tilemul.backends.cpu import product
from tilemul.backends.cuda import host_plan
from tilemul.bench import cases, run, streaming, sweep
from tilemul.bench.arrays import Arrays
from tilemul.bench.cases import Case
from tilemul.cli import main


@pytest.fixture
def files(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    a, b = normal(rng, 4, 5), normal(rng, 5, 3)
    np.save("a.npy", a)
    np.save("b.npy", b)
    (tmp_path / "c.npy").write_bytes(b"old")
    return a, b


def refused(capsys, command, cause):
    before = sorted(os.listdir())
    assert main(command.split()) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert sorted(os.listdir()) == before
    with open("c.npy", "rb") as file:
        assert file.read() == b"old"


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda x: x.astype(">f4")])
def test_matmul_and_transpose(files, form):
    a, b = files
    np.save("a.npy", form(a))
    assert main(["matmul", "a.npy", "b.npy", "-o", "c.npy"]) == 0
    assert_product(np.load("c.npy"), a, b)
    assert main(["transpose", "a.npy", "-o", "a.npy"]) == 0
    np.testing.assert_array_equal(np.load("a.npy"), a.T, strict=True)


def test_empty_files_and_the_exact_name(files):
    np.save("a.npy", np.zeros((0, 5), np.float32))
    assert main(["matmul", "a.npy", "b.npy", "-o", "result"]) == 0
    assert np.load("result").shape == (0, 3)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda file, whole: file.write(whole[:-1]), "cut off"),
        (lambda file, whole: file.write(whole[:40]), "cut off"),
        (lambda file, whole: None, "cut off"),
        (lambda file, whole: file.write(b"1,2,3\n4,5,6\n"), "not a .npy file"),
        (lambda file, whole: np.savez(file, np.ones(3)), "not a .npy file"),
        (lambda file, whole: pickle.dump(Trap(), file), "not a .npy file"),
        (lambda file, whole: np.save(file, np.array([Trap()])), "never unpickles"),
        (lambda file, whole: file.write(whole[:12] + b"((" + whole[14:]), "bad.npy"),
        (lambda file, whole: np.save(file, np.array([["x"]])), "strings"),
    ],
)
def test_bad_files(files, tmp_path, capsys, write, cause):
    with open("bad.npy", "wb") as file:
        write(file, (tmp_path / "a.npy").read_bytes())
    refused(capsys, "matmul bad.npy b.npy -o c.npy", cause)
    refused(capsys, "transpose bad.npy -o c.npy", cause)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("matmul none.npy b.npy -o c.npy", "none.npy"),
        ("matmul a.npy a.npy -o c.npy", "inner sizes 5 and 4"),
        ("matmul a.npy b.npy -o nowhere/c.npy", "no folder"),
        ("matmul a.npy b.npy -o .", "not a regular file"),
        ("matmul a.npy b.npy -o c.npy --dtype int8", "cannot hold"),
        ("bench other", "no suite 'other'"),
        ("bench sweep --cases 0", "1 or more"),
    ],
)
def test_bad_arguments(files, capsys, command, cause):
    refused(capsys, command, cause)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_write_leaves_the_old_output(files, capsys, monkeypatch, number):
    def write_half(a, b, out):
        out[:2] = 1
        signal.raise_signal(number)

    monkeypatch.setattr(np, "matmul", write_half)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    try:
        refused(capsys, "matmul a.npy b.npy -o c.npy", "interrupted")
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_the_output_has_its_room_before_the_work(tmp_path, monkeypatch, platform):
    if platform not in (sys.platform, "darwin"):
        pytest.skip("needs Linux")
    monkeypatch.setattr(npy, "sys", SimpleNamespace(platform=platform))
    with npy.writing(tmp_path / "c.npy", (500, 500), np.dtype("int64")) as out:
        (draft,) = tmp_path.iterdir()
        assert draft.stat().st_blocks * 512 >= out.nbytes
        out[-1] = 7
    assert np.load(tmp_path / "c.npy").sum() == 7 * 500


@pytest.mark.parametrize("call", ["posix_fallocate", "fsync"])
def test_a_full_disk_leaves_the_old_output(files, capsys, monkeypatch, call):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    if not hasattr(os, call):
        pytest.skip("needs Linux")
    monkeypatch.setattr(os, call, full)
    refused(capsys, "matmul a.npy b.npy -o c.npy", "cannot write c.npy: No space left")
    refused(capsys, "transpose a.npy -o c.npy", "cannot write c.npy: No space left")


def test_a_limit_on_file_size_leaves_the_old_output(files, capsys):
    np.save("a.npy", np.zeros((1 << 22, 0), np.float32))
    np.save("b.npy", np.zeros((0, 16), np.float32))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 27, limits[1]))
    try:
        refused(capsys, "matmul a.npy b.npy -o c.npy", "cannot write c.npy: File too large")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_the_output_keeps_its_permissions(files):
    os.chmod("c.npy", 0o600)
    assert main(["transpose", "a.npy", "-o", "c.npy"]) == 0
    assert os.stat("c.npy").st_mode & 0o777 == 0o600


def test_vectors_and_exact_products(files):
    np.save("a.npy", np.array([100, 100, -7], np.int8))
    for options, expected in [
        ([], np.int8(20049 % 256)),
        (["--dtype", "int32"], np.int32(20049)),
        (["--mod", "1000"], np.int64(49)),
    ]:
        assert main(["matmul", "a.npy", "a.npy", "-o", "c.npy", *options]) == 0
        np.testing.assert_array_equal(np.load("c.npy"), expected, strict=True)


def peak_bytes(command):
    """The most that the command held at once, beside its mapped files."""
    tracemalloc.start()
    try:
        assert main(command.split()) == 0
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2", ">i8"])
def test_the_cpu_holds_blocks_and_never_a_file(files, monkeypatch, rng, dtype):
    monkeypatch.setattr(product, "_WHOLE_BYTES", 1 << 20)
    blocks = {"_SIDE": 128, "_DEPTH": 256, "_AS_THEY_LIE": (128, 256), "_COPIED": (128, 256)}
    for name, size in blocks.items():
        monkeypatch.setattr(product, name, size)
    assert main(["transpose", "a.npy", "-o", "c.npy"]) == 0  # imports
    a, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in ((100_000, 40), (40, 40)))
    np.save("a.npy", a)
    np.save("b.npy", b)
    assert peak_bytes("matmul a.npy b.npy -o c.npy --backend cpu") < a.nbytes / 4
    np.testing.assert_array_equal(np.load("c.npy"), a.astype(float) @ b.astype(float))
    assert peak_bytes("transpose a.npy -o c.npy --backend cpu") < a.nbytes / 4
    np.testing.assert_array_equal(np.load("c.npy"), a.T)


def test_files_larger_than_the_gpu(files, monkeypatch, rng):
    enter("numpy-interpreter", monkeypatch)
    from interpreter import InterpretedDevice

    monkeypatch.setattr(
        InterpretedDevice, "gpu", replace(InterpretedDevice.gpu, memory_bytes=30000)
    )
    a, b = normal(rng, 61, 150), normal(rng, 150, 11)
    np.save("a.npy", a.astype(">f4"))
    np.save("b.npy", b)
    assert main(["matmul", "a.npy", "b.npy", "-o", "c.npy", "--backend", "cuda"]) == 0
    assert_product(np.load("c.npy"), a, b)
    assert main(["transpose", "a.npy", "-o", "a.npy", "--backend", "cuda"]) == 0
    np.testing.assert_array_equal(np.load("a.npy"), a.T, strict=True)


@pytest.mark.parametrize("on_a_terminal", [True, False])
def test_a_progress_bar_on_a_terminal_only(files, capsys, monkeypatch, on_a_terminal):
    np.save("a.npy", np.ones((60_000, 5), np.int32))  # more than one block
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: on_a_terminal)
    assert main(["matmul", "a.npy", "b.npy", "-o", "c.npy"]) == 0
    printed = capsys.readouterr()
    assert not printed.out
    assert "100%" in printed.err if on_a_terminal else not printed.err


def test_info_names_every_back_end(capsys):
    assert main(["info"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith("cpu ")
    assert lines[2].startswith("cuda ")
    assert "sm_" in lines[2] or "missing: " in lines[2]


def test_bench_reports_every_operation(files, capsys, monkeypatch, tmp_path):
    skip_without("matplotlib")
    suite = [
        Case("matmul", (9, 8, 7), batch=3, data="softmax", layout="a transposed"),
        Case("matmul", (9, 8, 7), "bfloat16"),
        Case("matmul", (9, 8, 7), "complex64", 3, layout="a stepped, b broadcast"),
        Case("matmul", (9, 8, 7), "int8", result="int32", layout="offset"),
        Case("matmul", (9, 8, 7), "int64", data="15 bits", holder="Matrix"),
        Case("gemv", (9, 8, 1), layout="padded"),
        Case("ger", (9, 1, 7)),
        Case("transpose", (9, 7), "complex128", layout="padded"),
        Case("transpose_inplace", (9, 7), "int8"),
    ]
    monkeypatch.setitem(cases.SUITES, "demo", suite)
    command = "bench demo --backend cpu --seconds 0.001 --json r.json --plot r.png"
    assert main(command.split()) == 0
    assert "vs NumPy" in capsys.readouterr().out
    rows = json.loads((tmp_path / "r.json").read_text())["rows"]
    assert [row["case"] for row in rows] == list(map(str, suite))
    for row in rows:
        assert row["speedups"]["NumPy"] == row["seconds"]["NumPy"] / row["seconds"]["tilemul"]
        assert max(row["errors"].values()) < 0.01
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "options",
    [{}, {"dtype": "complex64"}, {"dtype": "int16", "batch": 9}, {"dtype": "int64", "mod": 10**9}],
    ids=str,
)
def test_bench_refuses_to_time_a_wrong_result(files, capsys, monkeypatch, options):
    matmul, command = api.matmul, "bench demo --backend cpu --seconds 0.001"

    def wrong_at_the_end(*operands, **options):
        c = matmul(*operands, **options)
        c.flat[-1] += 1 if c.dtype.kind == "i" else 0.001
        return c

    monkeypatch.setitem(cases.SUITES, "demo", [Case("matmul", (99, 8, 77), **options)])
    assert main(command.split()) == 0
    capsys.readouterr()
    monkeypatch.setattr(api, "matmul", wrong_at_the_end)
    refused(capsys, command, "breaks the numerical contract")


def test_the_benchmarks_cases_work_on_tensors(monkeypatch):
    """As they do on a GPU, where PyTorch holds the data."""
    torch = pytest.importorskip("torch")
    arrays = Arrays("cpu")
    swept = sweep.cases(0, 60, arrays)
    arrays.xp, arrays.name, arrays.on_gpu = torch, "torch", True
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(run, "_rate", lambda *arguments: 1e12)
    suites = [case for name in ("integer", "half", "wide") for case in cases.SUITES[name]]
    small = {replace(case, sizes=(135, 131, 137)) for case in suites}
    rows = [run.measure(case, arrays, "cpu", ["torch"], 0.001) for case in (*swept, *small)]
    assert max(error for row in rows for error in row.errors.values()) < 0.01
    assert {"PyTorch", "_int_mm", "padded by hand"} <= {x for row in rows for x in row.seconds}


def test_the_sweep_repeats_with_its_seed_and_puts_the_worst_first(files, capsys, tmp_path):
    def swept(seed):
        command = (
            f"bench sweep --seed {seed} --cases 12 --backend cpu --seconds 0.001 --json r.json"
        )
        assert main([*command.split(), "--peers", "numpy"]) == 0
        assert f"seed {seed}" in (printed := capsys.readouterr().out) and "have no peer" in printed
        assert "scratch is" not in printed and "MiB" not in printed  # the CPU's is not counted
        rows = json.loads((tmp_path / "r.json").read_text())["rows"]
        ratios = [row["speedups"]["NumPy"] for row in rows]
        assert len(ratios) == 12 and ratios == sorted(ratios)
        return {row["case"] for row in rows}

    assert swept(1) == swept(1) != swept(2)


def test_the_sweep_gives_the_largest_share_of_the_scratch_limit():
    row = run.Row("case", "cuda fma", 1, 1, True, 1.0, {run.OURS: 1.0}, {}, 30, 200)
    rows = [row, replace(row, scratch_bytes=90), replace(row, scratch_bytes=None)]
    assert list(sweep.summary(rows))[-1] == "scratch is at most 45% of its limit"


@pytest.mark.parametrize(
    ("operation", "backend", "rivals"),
    [
        ("from host", "cpu", ["NumPy"]),
        ("capped", "cpu", []),
        ("capped", "cuda", ["resident", "link"]),
    ],
)
def test_the_streaming_benchmarks(monkeypatch, operation, backend, rivals):
    if backend == "cuda":
        enter("numpy-cuda" if why_missing("interpreter") else "numpy-interpreter", monkeypatch)
        monkeypatch.setattr(host_plan, "_LEAST_CAP", 1)
    case = Case(operation, (12, 600, 10))
    work = streaming.OPERATIONS[operation](case, Arrays("cpu"), backend)
    assert work.check(work.ours)[1]
    assert not work.check(lambda: work.ours() * 1.01)[1]
    assert work.plan().backend == backend
    found = list(work.rivals(["numpy"]))
    assert [rival.name for rival in found] == rivals
    for rival in found:
        rival.wait(rival.call())

"""The command."""

import json
import os
import pickle
import signal

import numpy as np
import pytest
from contract import assert_product, normal
from places import skip_without

from tilemul import api
from tilemul.bench import cases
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
    ],
)
def test_bad_arguments(files, capsys, command, cause):
    refused(capsys, command, cause)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_write_leaves_the_old_output(files, capsys, monkeypatch, number):
    def save_half(file, array, allow_pickle):
        file.write(b"half")
        signal.raise_signal(number)

    monkeypatch.setattr(np, "save", save_half)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    try:
        refused(capsys, "matmul a.npy b.npy -o c.npy", "interrupted")
    finally:
        signal.signal(signal.SIGINT, before)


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


def test_bench_refuses_to_time_a_wrong_result(files, capsys, monkeypatch):
    monkeypatch.setitem(cases.SUITES, "demo", [Case("matmul", (9, 8, 7))])
    monkeypatch.setattr(api, "matmul", lambda a, b, **options: a @ b * 1.001)
    refused(capsys, "bench demo --backend cpu", "breaks the numerical contract")

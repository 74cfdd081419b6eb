"""The whole contract on random calls, in every kernel, with hard values and poisoned padding.

`--rounds N` sets the number of seeds. Each gives CASES kinds of call for each kernel. `--repeats N`
makes each kind N times, with new values and larger sizes that mostly need no new machine code.
"""

import importlib
import math

import ml_dtypes
import numpy as np
import pytest
from conftest import routes
from contract import assert_as_good_as_plain, assert_product, wider
from numpy.testing import assert_array_equal
from places import LAYOUTS, Laid, skip_without
from test_cpu_integers import EDGES, extreme

import tilemul as tm
from tilemul import inplace
from tilemul.dtypes import NAMES, resolve

CASES = 8
KERNELS = {
    "cuda.plan_products": "cublas fma fma-complex mma outer plain planes planes-portable shared "
    "shuffle split split-portable stream tiny",
    "cuda.plan_moves": "shared realign gather shuffle",
    "webgpu.plan_products": "shared shuffle dot",
    "webgpu.plan_moves": "shared shuffle gather",
}
product_route, move_route = (
    routes(None, *KERNELS[f"cuda.{x}"].split(), on_webgpu=(None, *KERNELS[f"webgpu.{x}"].split()))
    for x in ("plan_products", "plan_moves")
)
BATCHES = [((), ())] * 4 + [((3,), (3,)), ((2,), ()), ((), (2,)), ((2, 1), (2,))]


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("rounds")))


@pytest.mark.parametrize("planner", KERNELS)
def test_no_kernel_is_left_out(planner):
    skip_without("triton")
    table = importlib.import_module(f"tilemul.backends.{planner}").KERNELS
    assert sorted(table) == sorted(KERNELS[planner].split())


def test_products(product_route, seed, pytestconfig):
    run_cases(one_product, product_route, seed, pytestconfig.getoption("repeats"))


def test_transposes(move_route, seed, pytestconfig, monkeypatch):
    monkeypatch.setattr(inplace, "SMALL_BYTES", 1000)  # so that rectangles go in panels
    run_cases(one_transpose, move_route, seed, pytestconfig.getoption("repeats"))


def run_cases(case, route, seed, repeats):
    """Draws until the kernel has taken enough. One that it refuses must change nothing."""
    taken, name = 0, f"{route.place.name} {route.kernel}".encode()
    with route.place.unpooled():
        for draw in range(200 * CASES):
            for repeat in range(repeats):
                kinds, rng = (
                    np.random.default_rng([seed, draw, x, *name]) for x in (0, 1 + repeat)
                )
                if not case(route, kinds, rng, 16 * repeat):
                    break
                taken += 1
                if taken == CASES * repeats:
                    return
    pytest.fail(f"only {taken} calls were taken")


def pick(rng, options):
    return options[rng.integers(len(options))]


def size(rng, largest, growth):
    """Log-uniform, and often at the edge of a tile. One that may be compiled in does not grow."""
    found = int((largest + 1) ** rng.random())
    if rng.integers(2):
        found = max(1, round(found / 16) * 16 + pick(rng, (-1, 0, 0, 1)))
    return found + growth * (found > 64)


def laid(route, rng, values):
    layouts = LAYOUTS[:-1] if route.place.name.startswith("torch") else LAYOUTS
    return Laid(route.place, values, pick(rng, layouts))


def is_refused(call, out):
    try:
        call()
    except TypeError as error:
        assert any(word in str(error) for word in ("cannot do", "back end")), error
        assert out.place.get(out.buffer).tobytes() == out.before.tobytes()
        return True
    return False


def hard_values(rng, dtype, data, shape, is_left):
    if dtype.kind in "biu":
        return extreme(rng, dtype.name, int(rng.integers(1, 65)), shape)
    facts = ml_dtypes.finfo(dtype)
    top = facts.maxexp * 3 // 8 - 3  # so that no sum overflows

    def part():
        x = rng.standard_normal(shape)
        if data == "wide":
            return x * 2.0 ** rng.integers(facts.minexp * 3 // 8, top, shape)
        if data == "subnormal":
            return x * 2.0 ** (facts.minexp - 3 if is_left else 2 * top)
        if data == "whole":
            return np.round(4 * x)
        if data == "not finite":
            x.flat[rng.integers(x.size, size=2)] = rng.choice([0, np.inf, -np.inf, np.nan], 2)
        return x

    values = part().astype(dtype)
    if dtype.kind == "c":
        values.imag = part()
    return values


def one_product(route, kinds, rng, growth):
    longest = 300 if route.place.interpreted or route.place.backend == "webgpu" else 3000
    m, k, n = (size(kinds, x, growth) for x in (longest // 4, longest, longest // 4))
    dtype = resolve(pick(kinds, (*NAMES, "float32", "float32")))
    is_exact, batches = dtype.kind in "biu", pick(kinds, BATCHES)
    if m * k * n > 2**21:  # the references are slow
        return False
    widens = dtype.itemsize < 4 and kinds.random() < 0.3
    result = np.dtype(np.int64 if is_exact else np.float32) if widens else dtype
    mod = pick(kinds, EDGES) if is_exact and kinds.random() < 0.25 else None
    result = np.dtype(np.int64) if mod else result
    factors = [(1, 0)] * 2 + [(1, 1)] + [(-3, 2) if is_exact else (-0.5, 2)] * (result.kind != "b")
    alpha, beta = (1, 0) if mod else pick(kinds, factors)
    data = pick(rng, ("wide", "wide", "subnormal", "whole", "not finite"))
    a = hard_values(rng, dtype, data, (*batches[0], m, k), True)
    b = hard_values(rng, dtype, data, (*batches[1], k, n), False)
    c = hard_values(rng, result, "whole", (*np.broadcast_shapes(*batches), m, n), True)
    if not beta:
        c.view(np.uint8)[...] = 1 if result.kind == "b" else 0xFF
    left, right, out = (laid(route, kinds, x) for x in (a, b, c))

    def call():
        if (alpha, beta) == (1, 0):
            return tm.matmul(left.array, right.array, out=out.array, mod=mod, **route.options)
        return tm.gemm(left.array, right.array, out.array, alpha=alpha, beta=beta, **route.options)

    if is_refused(call, out):
        return False
    found = out.read()
    print(f"{a.shape} @ {b.shape}, {dtype} to {result}, {data}, mod {mod}, {alpha}, {beta}")
    assert (left.read().tobytes(), right.read().tobytes()) == (a.tobytes(), b.tobytes())
    if mod:
        assert_array_equal(found, (a.astype(object) * 1) @ (b.astype(object) * 1) % mod)
    elif is_exact:
        assert_product(found, a, b, alpha, beta, c)
    else:
        check_floats(found, a, b, alpha, beta, c, data)
    if not beta:
        call()
        assert out.read().tobytes() == found.tobytes(), "the same call gave other bits"
    return True


def check_floats(found, a, b, alpha, beta, before, data):
    with np.errstate(invalid="ignore"):
        plain = alpha * np.einsum("...ik,...kj->...ij", wider(a), wider(b))
    finite = np.isfinite(plain)
    assert_array_equal(np.isfinite(found), finite)
    if found.dtype.kind != "c":  # which part of a complex product is NaN is left open
        assert_array_equal(wider(found)[~finite], plain[~finite])
    a, b = without_lines(a, -1), without_lines(b, -2)
    found, before = (np.where(finite, x, x.dtype.type(0)) for x in (found, before))
    assert_product(found, a, b, alpha, beta, before)
    if found.dtype == np.float32 and (alpha, beta) == (1, 0):
        if data == "whole":
            assert_array_equal(found, plain)
        elif found.ndim == 2 and min(found.shape) >= 16:  # fewer are too few for an RMS
            assert_as_good_as_plain(found, a, b)


def without_lines(x, axis):
    """Zeros in place of each line that holds Inf or NaN."""
    return np.where(np.isfinite(x).all(axis, keepdims=True), x, x.dtype.type(0))


def one_transpose(route, kinds, rng, growth):
    longest = 150 if route.place.interpreted or route.place.backend == "webgpu" else 3000
    dtype = resolve(pick(kinds, NAMES[1:]))
    in_place, rows = kinds.random() < 0.3, size(kinds, longest, growth)
    columns = rows if in_place and kinds.integers(2) else size(kinds, longest, growth)
    shape = (*pick(kinds, BATCHES)[0], rows, columns)
    a = np.frombuffer(rng.bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
    conj = not in_place and bool(kinds.integers(2))
    expected = np.ascontiguousarray((a.conj() if conj and dtype.kind == "c" else a).mT)
    if in_place:
        out = laid(route, kinds, a) if rows == columns else Laid(route.place, a, "offset")
    else:
        source, out = laid(route, kinds, a), laid(route, kinds, np.zeros_like(expected))

    def call():
        if in_place:
            return tm.transpose_inplace(out.array, **route.options)
        return tm.transpose(source.array, out=out.array, conj=conj, **route.options)

    if is_refused(call, out):
        return False
    assert out.read().tobytes() == expected.tobytes(), (shape, dtype, in_place, conj, out.geometry)
    return True

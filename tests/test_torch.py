"""Gradients, transforms and tracing of `matmul` and `transpose`."""

import subprocess
import sys

import numpy as np
import pytest
from conftest import enter
from contract import assert_product
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import tilemul as tm
from tilemul import calls
from tilemul.frameworks import FRAMEWORKS

torch = pytest.importorskip("torch")
forward_ad = torch.autograd.forward_ad
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
assert_close = torch.testing.assert_close


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("torch_gpu")
    torch.manual_seed(0)
    return request.param


def leaves(*shapes, dtype=torch.float64, device="cpu"):
    return [torch.randn(x, dtype=dtype, device=device, requires_grad=True) for x in shapes]


def with_gradients(function, *inputs):
    result = function(*inputs)
    weights = torch.arange(result.numel(), device=result.device).reshape(result.shape).cos()
    return result, *torch.autograd.grad(result, inputs, weights.to(result.dtype))


@given(
    mutually_broadcastable_shapes(
        signature=np.matmul.signature, min_side=0, max_side=3, max_dims=3
    ),
    st.sampled_from([torch.float64, torch.complex128]),
)
def test_gradients_are_pytorchs_for_any_shapes(shapes, dtype):
    torch.manual_seed(0)
    a, b = leaves(*shapes.input_shapes, dtype=dtype)
    assert_close(with_gradients(tm.matmul, a, b), with_gradients(torch.matmul, a, b))


@pytest.mark.parametrize(
    "shapes", [((2, 3), (3, 2)), ((3,), (3,)), ((2, 1, 2, 3), (2, 3, 1)), ((3,), (2, 3, 2))]
)
def test_every_mode_agrees_with_finite_differences(device, shapes):
    inputs = leaves(*shapes, device=device)
    assert torch.autograd.gradcheck(tm.matmul, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(tm.matmul, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("conj", [False, True])
def test_transposes_agree_with_finite_differences(device, conj):
    def transpose(a):
        return tm.transpose(a, conj=conj)

    (a,) = leaves((2, 2, 3), dtype=torch.complex128, device=device)
    assert transpose(a).is_contiguous()
    assert torch.equal(transpose(a), a.mH if conj else a.mT)
    assert torch.autograd.gradcheck(transpose, a, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(transpose, a, fast_mode=True)


@pytest.mark.parametrize(
    ("a_type", "b_type", "dtype"),
    [
        ("float32", "float16", "float16"),
        ("bfloat16", "bfloat16", "float32"),
        ("float32", "float64", None),
        ("float32", "complex64", None),
    ],
)
def test_each_gradient_has_its_operands_type_and_accuracy(a_type, b_type, dtype):
    torch.manual_seed(0)
    (a,), (b,) = (leaves((4, 4), dtype=getattr(torch, x)) for x in (a_type, b_type))
    c = tm.matmul(a, b, dtype=dtype)
    grad = torch.randn_like(c)
    c.backward(grad)
    wide_a, wide_b, wide_grad = (x.detach().to(torch.complex128) for x in (a, b, grad))
    for x, exact in ((a, wide_grad @ wide_b.mH), (b, wide_a.mH @ wide_grad)):
        assert_close(x.grad, (exact if x.is_complex() else exact.real).to(x.dtype))


def test_a_broadcast_operands_gradient_is_one_sum():
    """Rounded for each matrix, the first two terms would cancel."""
    a = torch.tensor([[[256.0], [1.0]], [[-256.0], [0.0]]], dtype=torch.bfloat16)
    b = torch.ones(1, 1, dtype=torch.bfloat16, requires_grad=True)
    tm.matmul(a, b).sum().backward()
    assert b.grad.item() == 1


def test_numpy_and_integer_operands_beside_a_gradient():
    (w,) = leaves((3, 2))
    x = np.arange(6, dtype=">i4").reshape(2, 3)[::-1]
    c = tm.matmul(x, w)
    x[...] = 0
    c.sum().backward()
    assert w.grad.tolist() == [[3, 3], [5, 5], [7, 7]]


def test_options_reach_the_forward_and_backward_products(monkeypatch):
    a, b = leaves((2, 3), (3, 2))
    with pytest.raises(ValueError, match="cannot promise batch_invariant"):
        tm.matmul(a, b, batch_invariant=True, backend="cpu")
    seen, run_pair = [], calls.run_pair

    def recording(request, a, b):
        seen.append((request.backend, request.kernel, request.precision, request.batch_invariant))
        return run_pair(request._replace(batch_invariant=False), a, b)

    monkeypatch.setattr(calls, "run_pair", recording)
    options = {"backend": "cpu", "kernel": "blas", "precision": "ieee", "batch_invariant": True}
    tm.matmul(a, b, **options).sum().backward()
    assert seen == [
        ("cpu", "blas", "ieee", True),
        ("cpu", None, "ieee", True),
        ("cpu", None, "ieee", False),
    ]


@pytest.mark.parametrize(
    "call",
    [
        lambda w, c: tm.matmul(w, c, out=c),
        lambda w, c: tm.matmul(c, c, out=w),
        lambda w, c: tm.transpose(w, out=c),
        lambda w, c: tm.gemm(c, w, c),
        lambda w, c: tm.gemv(w, c[0], c[1]),
        lambda w, c: tm.ger(c[0], c[1], w),
        lambda w, c: tm.transpose_inplace(w),
        lambda w, c: tm.pad(w),
        lambda w, c: tm.Matrix(w),
        lambda w, c: tm.Matrix(c) @ w,
        lambda w, c: tm.matmul(tm.Matrix(c), w),
    ],
)
def test_what_cannot_carry_a_gradient_raises(call):
    w, c = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="needs a gradient"):
        call(w, c)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="needs a gradient"):
        call(forward_ad.make_dual(w.detach(), c), c)
    assert (w == 1).all() and (c == 1).all()


def test_bad_input_beside_a_gradient():
    a, b, scalar = leaves((2, 3), (2, 3), ())
    with pytest.raises(ValueError, match="inner sizes 3 and 2 differ"):
        tm.matmul(a, b)
    with pytest.raises(ValueError, match="too few dimensions"):
        tm.matmul(scalar, b)
    with pytest.raises(ValueError, match="too few dimensions"):
        tm.transpose(a[0])
    with pytest.raises(TypeError, match="cannot hold"):
        tm.matmul(a, b.T, dtype="int32")
    with pytest.raises(TypeError, match="MaskedArray"):
        tm.matmul(a, np.ma.ones((3, 3)))


def test_an_operand_changed_before_the_backward_pass_is_noticed():
    a, b = leaves((2, 2), (2, 2))
    c = tm.matmul(a, b)
    with torch.no_grad():
        tm.transpose_inplace(b)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        c.sum().backward()


def test_the_input_of_a_frozen_weight_is_not_kept():
    (a,) = leaves((2, 2))
    x = a * 1
    c = tm.matmul(x, torch.ones(2, 3, dtype=x.dtype))
    x.zero_()
    c.sum().backward()
    assert (a.grad == 3).all()


def layer(matmul, transpose):
    return lambda x, w: transpose(matmul(x, w).tanh()) * 2


OURS, THEIRS = layer(tm.matmul, tm.transpose), layer(torch.matmul, lambda x: x.mT)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.func.vmap(f, (0, None)),
        lambda f: torch.func.vmap(f, (None, 2)),
        lambda f: torch.func.vmap(f, (1, 0)),
        lambda f: torch.func.jacrev(f, (0, 1)),
        lambda f: torch.func.jacfwd(f, (0, 1)),
        lambda f: torch.func.vmap(torch.func.grad(lambda x, w: f(x, w).sum(), 1), (0, None)),
    ],
)
def test_function_transforms(device, transform):
    x, w = (torch.randn(shape, device=device) for shape in ((2, 2, 3, 2), (2, 2, 2)))
    assert_close(transform(OURS)(x, w), transform(THEIRS)(x, w))


@pytest.fixture
def compiled(device):
    """The whole of torch.compile on a GPU. Inductor's C++ for the CPU takes too long to build."""
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    return lambda function, **options: torch.compile(function, backend=backend, **options)


def test_one_compiled_graph_serves_every_size(device, compiled):
    function = compiled(OURS, fullgraph=True, dynamic=True)
    for stance, (batch, m, k, n) in (
        ("default", (2, 3, 4, 5)),
        ("fail_on_recompile", (3, 6, 7, 8)),
    ):
        x, w = leaves((batch, m, k), (k, n), device=device)
        with torch.compiler.set_stance(stance):
            found = with_gradients(function, x, w)
        assert_close(found, with_gradients(THEIRS, x, w))


def test_options_and_vectors_in_a_compiled_graph(device, compiled):
    def function(a):
        return tm.matmul(a, a[0], dtype="int32"), tm.matmul(a[0], a[1], dtype=np.int64) + 1

    a = torch.full((2, 3), 100, dtype=torch.int8, device=device)
    rows, dot = compiled(function, fullgraph=True)(a)
    assert (rows.dtype, rows.tolist()) == (torch.int32, [30000] * 2)
    assert (dot.dtype, dot.tolist()) == (torch.int64, 30001)


def test_updates_in_place_run_between_compiled_graphs(device, compiled):
    def function(a, c):
        tm.gemm(a + 1, a, c, beta=2)
        tm.matmul(c + 1, a, out=c)
        return tm.pad(tm.transpose_inplace(c)) + 1

    a, c = torch.randn(2, 3, 3, device=device)
    expected = (((a + 1) @ a + 2 * c + 1) @ a).T + 1
    assert_close(compiled(function)(a, c), expected)


def test_a_compiled_function_keeps_a_tangent(device, compiled):
    def tangent(function):
        return lambda x, w: torch.func.jvp(function, (x, w), (w, x))[1]

    x, w = torch.randn(2, 3, 3, device=device)
    assert_close(compiled(tangent(OURS))(x, w), tangent(THEIRS)(x, w))


def test_the_very_first_call_may_be_a_compiled_one():
    program = """
import sys, tilemul as tm
assert "torch" not in sys.modules
import torch
a = torch.ones(2, 2, requires_grad=True)
function = torch.compile(lambda a: tm.matmul(a, a).sum(), backend="eager", fullgraph=True)
function(a).backward()
torch.compiler.set_stance("fail_on_recompile")
assert function(a) == 8 and (a.grad == 4).all()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


class Layer(torch.nn.Module):
    def forward(self, x, w):
        return OURS(x, w)


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "trace",
    [
        lambda inputs: torch.export.export(Layer(), inputs).module(),
        lambda inputs: make_fx(OURS)(*inputs),
        lambda inputs: torch.jit._trace.trace(OURS, inputs),  # private from PyTorch 2.16
    ],
)
def test_a_trace_holds_the_operators_and_their_gradients(trace):
    traced = trace((torch.zeros(2, 3), torch.zeros(3, 4)))
    x, w = leaves((2, 3), (3, 4), dtype=torch.float32)
    assert_close(with_gradients(traced, x, w), with_gradients(THEIRS, x, w))


@pytest.mark.parametrize("transform", [make_fx, torch.func.functionalize, torch.func.vmap])
def test_an_update_is_never_missed_in_silence(transform):
    with pytest.raises(RuntimeError, match="cannot follow this gemm"):
        transform(lambda a: tm.gemm(a, a, a.clone()))(torch.ones(2, 2, 2))


def test_a_recorded_graph_never_drops_a_tangent():
    inputs = torch.ones(2, 2), torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="no forward mode"):
        torch.func.jvp(make_fx(OURS)(*inputs), inputs, inputs)


@pytest.mark.parametrize("shapes", [((2, 1, 3, 4), (5, 4, 2)), ((3, 2), (2, 0))])
def test_pytorchs_own_checks_of_an_operator(device, shapes):
    from tilemul.torch import operators

    a, b = leaves(*shapes, device=device)
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    options = (None, None, "auto", None, None, False)
    torch.library.opcheck(operators.matmul, (a, b, *options), test_utils=checks)
    torch.library.opcheck(operators.transpose, (a, None, None, False), test_utils=checks)


def assert_gradients_keep_the_contract(c, a, b, grad):
    c, for_a, for_b, a, b, grad = (
        x.detach().cpu().numpy() for x in (c, a.grad, b.grad, a, b, grad)
    )
    assert_product(c, a, b)
    assert_product(for_a, grad, b.T)
    assert_product(for_b, a.T, grad)


def interpret_tensors(monkeypatch):
    """Has tilemul take CPU tensors for ones on the stand-in GPU."""

    class Interpreted(type(FRAMEWORKS[torch.Tensor])):
        def device(self, signature):
            return 0

        def stream(self, device):
            return 0

        def allocator(self, shape, dtype, device):
            return super().allocator(shape, dtype, None)

        def scratch_allocator(self, size, device):
            return super().scratch_allocator(size, None)

    enter("interpreter", monkeypatch)
    monkeypatch.setitem(FRAMEWORKS, torch.Tensor, Interpreted())


def test_gradients_on_the_cuda_kernels(monkeypatch):
    interpret_tensors(monkeypatch)
    a, b, grad = leaves((9, 70), (70, 8), (9, 8), dtype=torch.float32)
    assert tm.explain(a.detach(), b.detach()).backend == "cuda"
    c = tm.matmul(a, b, kernel="split")
    c.backward(grad)
    assert_gradients_keep_the_contract(c, a, b, grad)


@pytest.mark.parametrize("n", [40, 1500])
def test_forward_and_backward_in_one_cuda_graph(torch_gpu, n):
    a, b = leaves((n, n + 8), (n + 8, n), dtype=torch.float32, device="cuda")
    grad = torch.randn(n, n, device="cuda")

    def step():
        a.grad = b.grad = None
        c = tm.transpose(tm.matmul(a, b))
        c.backward(grad.T)
        return c.detach().T

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    with torch.cuda.graph(graph, stream=side):
        c = step()
    for x in (a, b, grad):
        x.detach().normal_()
    graph.replay()
    assert_gradients_keep_the_contract(c, a, b, grad)


def test_compiled_into_cuda_graphs(torch_gpu):
    function = torch.compile(OURS, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):  # it warms up, records, and then replays
        x, w = leaves((300, 200), (200, 100), device="cuda")
        torch.compiler.cudagraph_mark_step_begin()
        assert_close(with_gradients(function, x, w), with_gradients(THEIRS, x, w))

"""`tm.torch.accelerate()`. Without a GPU, the same kernels are put in the place of the CPU's."""

import re
import runpy
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from contract import assert_product
from hypothesis import given
from hypothesis import strategies as st
from places import PLACES, skip_without
from problems import GPUS, product
from test_torch import assert_close, forward_ad, interpret_tensors, leaves, torch, with_gradients

import tilemul as tm
from tilemul import calls
from tilemul.backends import cuda
from tilemul.bench.arrays import Arrays
from tilemul.bench.cases import Case
from tilemul.bench.programs import TrainingStep
from tilemul.torch import choice, overrides, switch

as_numpy = PLACES["torch-cpu"].get


@pytest.fixture(autouse=True)
def fresh_state():
    overrides.is_candidate.cache_clear()
    overrides.shape_if_ours.cache_clear()
    torch.manual_seed(0)
    yield
    tm.torch.disable()


@pytest.fixture
def ran(monkeypatch):
    """The calls that have reached tilemul."""
    found, prepare = [], calls._prepare

    def recording(*arguments):
        found.append(prepare(*arguments))
        return found[-1]

    monkeypatch.setattr(calls, "_prepare", recording)
    return found


@pytest.fixture
def on_cpu(monkeypatch):
    monkeypatch.setattr(switch, "DISPATCH_KEY", "CPU")
    monkeypatch.setattr(overrides, "is_bias", lambda *_: False)  # only CUDA's kernels take one


@pytest.fixture
def takes_all(monkeypatch):
    monkeypatch.setattr(choice, "is_candidate", lambda product: True)
    monkeypatch.setattr(choice, "is_ours", lambda product, ordinal: True)


@pytest.fixture(params=["cpu", "cuda"])
def device(request, takes_all):
    request.getfixturevalue("on_cpu" if request.param == "cpu" else "torch_gpu")
    return request.param


PROGRAMS = {
    "@": (lambda a, b: a @ b, (3, 4), (4, 5)),
    "broadcast @": (lambda a, b: a @ b, (2, 1, 3, 4), (2, 4, 5)),
    "mv": (lambda a, x: a @ x, (3, 4), (4,)),
    "dot": (lambda x, y: x @ y, (4,), (4,)),
    "mm": (lambda a, b: torch.mm(a.T, b), (4, 3), (4, 5)),
    "bmm": (torch.bmm, (2, 3, 4), (2, 4, 5)),
    "addmm": (lambda *x: torch.addmm(*x, alpha=2, beta=-3), (3, 1), (3, 4), (4, 5)),
    "addmv": (torch.addmv, (3,), (3, 4), (4,)),
    "baddbmm": (torch.baddbmm, (3, 5), (2, 3, 4), (2, 4, 5)),
    "einsum": (lambda a, b: torch.einsum("bik,jkb->ijb", a, b), (2, 3, 4), (5, 4, 2)),
    "linear": (torch.nn.functional.linear, (2, 3, 4), (5, 4), (5,)),
    "empty sum": (torch.addmm, (5,), (3, 0), (0, 5)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_forward_and_backward_are_pytorchs(device, ran, name):
    program, *shapes = PROGRAMS[name]
    inputs = leaves(*shapes, device=device)
    expected = with_gradients(program, *inputs)
    assert not ran
    with tm.torch.accelerate():
        assert_close(with_gradients(program, *inputs), expected)
    assert len(ran) == {"dot": 1, "mv": 2, "addmv": 2}.get(name, 3)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("dtype", [torch.int8, torch.int64])
def test_integers_are_exact(device, ran, name, dtype):
    program, *shapes = PROGRAMS[name]
    inputs = [torch.randint(0, torch.iinfo(dtype).max, x, dtype=dtype) for x in shapes]
    expected = program(*inputs)
    with tm.torch.accelerate():
        assert_close(program(*(x.to(device) for x in inputs)).cpu(), expected)
    assert len(ran) == 1


@given(
    sizes=st.tuples(*[st.integers(1, 5)] * 3),
    dtype=st.sampled_from([torch.float32, torch.float16, torch.bfloat16, torch.int32]),
    factors=st.tuples(*[st.sampled_from([1, 1, 0, -2])] * 2),
    addend_axes=st.integers(0, 2),
    target=st.sampled_from([None, "new", "addend"]),
)
def test_addmm_keeps_the_contract(device, sizes, dtype, factors, addend_axes, target):
    (m, k, n), (alpha, beta) = sizes, factors
    shapes = (m, k), (k, n), (m, n)[0 if target == "addend" else addend_axes :]
    a, b, addend = ((9 * torch.randn(x, device=device)).to(dtype) for x in shapes)
    before = as_numpy(addend).copy()
    out = {None: None, "new": a.new_empty(n, m).T, "addend": addend}[target]
    with tm.torch.accelerate():
        c = torch.addmm(addend, a, b, alpha=alpha, beta=beta, out=out)
    assert out is None or c is out
    assert_product(as_numpy(c), as_numpy(a), as_numpy(b), alpha, beta, before)


def test_a_half_type_bias_is_added_before_rounding(device):
    a, b, bias = (torch.tensor(x, device=device).bfloat16() for x in ([[256, 1]], [[1], [1]], -256))
    with tm.torch.accelerate():
        assert torch.addmm(bias, a, b).item() == 1


def test_beta_zero_never_reads_the_addend(device):
    a = torch.ones(2, 2, device=device)
    with tm.torch.accelerate():
        assert (torch.addmm(a * torch.nan, a, a, beta=0) == 2).all()


def test_conjugated_views(on_cpu, takes_all, ran):
    a, b = leaves((3, 3), (3, 3), dtype=torch.complex128)
    expected = with_gradients(lambda a, b: a.mH @ b.conj(), a, b)
    with tm.torch.accelerate():
        assert_close(with_gradients(lambda a, b: a.mH @ b.conj(), a, b), expected)
    assert len(ran) == 3


def test_forward_mode_transforms_and_inference(device, ran):
    a, b = torch.randn(2, 3, 3, device=device)

    def results():
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(torch.addmm(a, forward_ad.make_dual(a, b), b))[1]
        with torch.inference_mode():
            inferred = torch.addmm(a, a, b, alpha=2)
        return tangent, inferred, torch.func.hessian(lambda a: (a @ a @ b).sum())(a)

    expected = results()
    with tm.torch.accelerate():
        assert_close(results(), expected)
    assert ran


def test_a_compiled_program_with_a_graph_break(device, ran):
    @torch.compiler.disable(recursive=False)
    def eager(a):
        return a @ a

    graphs = []
    torch.compiler.reset()
    program = torch.compile(
        lambda a: eager(a @ a + 1), backend=lambda graph, _: graphs.append(graph) or graph
    )
    with tm.torch.accelerate():
        assert (program(torch.ones(2, 2, device=device)) == 18).all()
    assert (len(ran), len(graphs)) == (2, 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: torch.mm(a, a),
        lambda a: torch.mm(a[None], a.T[None]),
        lambda a: torch.bmm(a[None], a.T.expand(2, 3, 2)),
        lambda a: torch.mm(a, a.T.double()),
        lambda a: torch.addmm(a, a, a.T),
        lambda a: torch.addmm(a[None, :, :2], a, a.T),
        lambda a: torch.addmm(a[:, :2].double(), a, a.T),
        lambda a: torch.mm(a, a.T, out=a.new_empty(2, 2).double()),
    ],
)
def test_what_pytorch_refuses_is_refused_in_its_words(device, call):
    a = torch.ones(2, 3, device=device)
    with pytest.raises(RuntimeError) as plain:
        call(a)
    with tm.torch.accelerate(), pytest.raises(RuntimeError) as accelerated:
        call(a)
    assert str(accelerated.value) == str(plain.value)


def test_an_empty_out_is_resized(device):
    a = torch.ones(2, 2, device=device, dtype=torch.int32)
    with tm.torch.accelerate():
        assert torch.mm(a, a, out=a.new_empty(0)).tolist() == [[2, 2], [2, 2]]


def test_running_out_of_memory_is_pytorchs_kind_of_error(device):
    column = torch.ones(1, 1, device=device).expand(10**7, 1)
    with tm.torch.accelerate(), pytest.raises(torch.OutOfMemoryError, match="400,000,000,000,000"):
        column @ column.T


def test_a_choice_of_tf32_stands(device, ran):
    a = torch.ones(2, 2, device=device)
    with tm.torch.accelerate():
        torch.backends.cuda.matmul.allow_tf32 = True
        try:
            assert (a @ a == 2).all() and not ran
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False
        assert (a @ a == 2).all() and ran


def test_autocast_stands(device, ran):
    layer = torch.nn.Linear(3, 2, device=device)
    with tm.torch.accelerate(), torch.autocast(device, torch.bfloat16):
        assert layer(torch.ones(4, 3, device=device)).dtype == torch.bfloat16
    assert [call.problem.a.dtype.name for call in ran] == ["bfloat16"]


def dispatch_tables():
    return [torch._C._dispatch_dump(f"aten::{name}") for name in overrides.OPERATORS]


@pytest.mark.filterwarnings("error")
def test_leaving_restores_pytorch_exactly(device):
    before = dispatch_tables()
    with pytest.raises(KeyError), tm.torch.accelerate():
        inside = dispatch_tables()
        with tm.torch.accelerate():
            assert dispatch_tables() == inside
        assert dispatch_tables() == inside != before
        raise KeyError
    assert dispatch_tables() == before

    tm.torch.enable()
    tm.torch.enable()
    with tm.torch.accelerate():
        pass
    assert dispatch_tables() != before
    with tm.torch.accelerate():
        tm.torch.disable()
        assert dispatch_tables() == before
    tm.torch.disable()
    assert dispatch_tables() == before


def test_other_threads_are_accelerated_too(device, ran):
    (a,) = leaves((2, 2), device=device)
    thread = threading.Thread(target=(a @ a).sum().backward)
    with tm.torch.accelerate():
        thread.start()
        thread.join()
    assert len(ran) == 2


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_other_devices_never_reach_us(takes_all, ran, monkeypatch):
    with tm.torch.accelerate():
        for device in ("cpu", "meta"):
            a = torch.ones(2, 3, device=device)
            assert (a @ a.T).shape == (2, 2)
    assert not ran
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert runpy.run_module(switch.__name__)["DISPATCH_KEY"] is None


def test_a_layer_on_the_cuda_kernels(on_cpu, takes_all, ran, monkeypatch):
    inputs = leaves((9, 70), (8, 70), (8,), dtype=torch.float32)
    expected = with_gradients(torch.nn.functional.linear, *(x.double() for x in inputs))
    interpret_tensors(monkeypatch)
    with tm.torch.accelerate():
        found = with_gradients(torch.nn.functional.linear, *inputs)
    assert_close(found, [x.float() for x in expected])
    assert [type(call) for call in ran] == [calls.DeviceCall] * 3


def gpt2_products(tokens):
    for k, n in ((768, 2304), (768, 768), (768, 3072), (3072, 768), (768, 50257)):
        yield from (product(tokens, k, n), product(tokens, n, k), product(k, tokens, n))


def taken(monkeypatch, problem, arch=90):
    skip_without("triton")
    monkeypatch.setattr(cuda, "device", lambda ordinal: SimpleNamespace(gpu=GPUS[arch]))
    return choice.is_candidate(problem) and choice.is_ours(problem, 0)


def test_gpt2_is_taken_whole_or_left_whole(monkeypatch):
    assert all(taken(monkeypatch, x) for x in gpt2_products(16 * 512))
    assert not any(taken(monkeypatch, x) for x in gpt2_products(16))


@pytest.mark.parametrize(
    ("problem", "arch", "expected"),
    [
        (product(1024, 1024, 1024), 90, True),
        (product(256, 256, 256), 90, False),
        (product(4096, 4096, 4096), 89, False),
        (product(4096, 4096, 4096, "float64"), 90, False),
        (product(4096, 4096, 4096, "bfloat16"), 90, False),
        (product(3, 3, 3, batch=(10**6,)), 90, True),
        (product(3, 3, 3, batch=(100,)), 90, False),
        (product(8, 8_000_000, 8, "float64"), 90, True),
        (product(1, 8_000_000, 1), 90, False),
        (product(2, 2, 2, "int32"), 89, True),
    ],
    ids=str,
)
def test_pytorch_keeps_what_it_does_as_fast(monkeypatch, problem, arch, expected):
    assert taken(monkeypatch, problem, arch) is expected


def test_a_gpu_that_we_cannot_use_is_left_to_pytorch_with_a_warning(on_cpu, ran, monkeypatch):
    def too_old(ordinal):
        raise RuntimeError("it is sm_75")

    monkeypatch.setattr(cuda, "device", too_old)
    a = torch.ones(200_000, 3)
    with tm.torch.accelerate(), pytest.warns(UserWarning, match="to PyTorch: it is sm_75"):
        assert (a @ a[:3] == 3).all()
    assert not ran


def test_a_large_layer_in_a_cuda_graph(torch_gpu, ran):
    x, w, bias = (torch.zeros(s, device="cuda") for s in ((2048, 1024), (1500, 1024), (1500,)))
    graph = torch.cuda.CUDAGraph()
    with tm.torch.accelerate(), torch.cuda.graph(graph):
        y = torch.nn.functional.linear(x, w, bias)
    for tensor in (x, w, bias):
        tensor.normal_()
    graph.replay()
    assert len(ran) == 1
    assert_product(as_numpy(y), as_numpy(x), as_numpy(w.T), 1, 1, as_numpy(bias))


def test_inductors_products_are_taken(torch_gpu, ran):
    inputs = leaves((2048, 1024), (1536, 1024), (1536,), dtype=torch.float32, device="cuda")
    expected = with_gradients(torch.nn.functional.linear, *(x.double() for x in inputs))
    with tm.torch.accelerate():
        found = with_gradients(torch.compile(torch.nn.functional.linear), *inputs)
    assert len(ran) >= 3
    assert_close(found, [x.float() for x in expected], rtol=0, atol=2e-4)


def test_the_benchmarks_step_notices_a_coarse_product(on_cpu, takes_all, ran, monkeypatch):
    class Small(TrainingStep):
        LAYERS, WIDTH, HEADS, VOCABULARY = 2, 32, 4, 101

    arrays = Arrays("cpu")
    arrays.xp, arrays.name = torch, "torch"
    work = Small(Case("gpt2 step", (2, 8)), arrays, None)
    (rival,) = work.rivals(["torch", "jax"])
    assert work.check(rival.call)[1] and not ran
    assert work.check(work.ours)[1]
    assert sum(call.problem.flops for call in ran) == work.flops

    run = calls.run
    monkeypatch.setattr(calls, "run", lambda *arguments: run(*arguments).half().float())
    assert not work.check(work.ours)[1]


def test_the_example(capsys):
    runpy.run_path(Path(__file__).parents[1] / "examples" / "speed_up_a_model.py")
    theirs, ours = re.findall(r"loss (\S+), gradient (\S+)", capsys.readouterr().out)
    assert list(map(float, ours)) == pytest.approx(list(map(float, theirs)), abs=1e-4)

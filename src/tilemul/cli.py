"""The `tilemul` command."""

import argparse
import importlib.metadata
import importlib.util
import random
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from . import calls, npy
from .backends import BACKENDS
from .bench.cases import SUITES
from .bench.peers import PEERS
from .rules import PRECISIONS, Move, Multiply, Request
from .scale import progress

_SUITES = (*SUITES, "sweep")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except (MemoryError, OSError, RuntimeError, TypeError, ValueError) as error:
        print("tilemul:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("tilemul: interrupted", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tilemul", description="Fast dense matrix products and transposes."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    matmul = commands.add_parser("matmul", help="multiply two .npy files")
    matmul.add_argument("a", type=Path, metavar="A.npy")
    matmul.add_argument("b", type=Path, metavar="B.npy")
    matmul.add_argument("--dtype", help="the result's type, which also widens the sum")
    matmul.add_argument("--mod", type=int, help="reduce an exact integer product modulo this")
    matmul.add_argument("--precision", choices=PRECISIONS, default="auto")
    matmul.set_defaults(run=_matmul)

    transpose = commands.add_parser("transpose", help="swap the last two axes of a .npy file")
    transpose.add_argument("a", type=Path, metavar="A.npy")
    transpose.add_argument("--conj", action="store_true", help="conjugate too")
    transpose.set_defaults(run=_transpose)

    for command in (matmul, transpose):
        command.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.npy")
        command.add_argument("--backend", choices=BACKENDS)
        command.add_argument("--kernel")

    info = commands.add_parser("info", help="list the back ends, and why any is missing")
    info.set_defaults(run=_info)

    bench = commands.add_parser("bench", help="time tilemul beside the installed peers")
    bench.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(_SUITES)}")
    bench.add_argument("--seed", type=int, help="of the sweep; by default a new one")
    bench.add_argument("--cases", type=int, default=300, help="in the sweep")
    bench.add_argument("--backend", choices=BACKENDS)
    bench.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    bench.add_argument(
        "--seconds", type=float, help="for each contender and case: 2, or 0.05 in the sweep"
    )
    bench.add_argument("--json", type=Path, metavar="FILE")
    bench.add_argument("--plot", type=Path, metavar="FILE", help="needs the `plot` extra")
    bench.set_defaults(run=_bench)
    return parser


def _matmul(options: argparse.Namespace) -> None:
    if options.dtype == "bfloat16":
        raise TypeError("a .npy file cannot hold bfloat16")
    request = Multiply(
        "matmul", options.backend, options.kernel, options.precision, options.dtype, options.mod
    )
    _into_file(request, (options.a, options.b), options.output)


def _transpose(options: argparse.Namespace) -> None:
    request = Move("transpose", options.backend, options.kernel, options.conj)
    _into_file(request, (options.a,), options.output)


def _into_file(request: Request, paths: Sequence[Path], output: Path) -> None:
    """The files are mapped, so that their size is no limit."""
    npy.check_target(output)
    inputs = tuple(map(npy.read, paths))
    result = request.pose([calls.inspect(x)[2] for x in inputs], None).result
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the draft goes
    try:
        with _progress_bar(request.name), npy.writing(output, result.shape, result.dtype) as out:
            calls.run(request, inputs, out)
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _progress_bar(title: str) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import Progress

    quiet = not sys.stderr.isatty()
    with Progress(console=Console(stderr=True), transient=True, disable=quiet) as bar:
        task = bar.add_task(title, total=None)
        with progress.reported_to(lambda share: bar.update(task, total=1, completed=share)):
            yield


def _info(options: argparse.Namespace) -> None:
    versions = {
        package.name.lower(): package.version for package in importlib.metadata.distributions()
    }
    wanted = ("tilemul", "numpy", "triton", "cuda-bindings", "wgpu", "torch")
    print(", ".join(f"{name} {versions[name]}" for name in wanted if name in versions))
    for name, backend in BACKENDS.items():
        try:
            lines = backend.describe()
        except RuntimeError as error:
            lines = [f"missing: {error}"]
        for line in lines:
            print(f"{name:8}{line}")


def _bench(options: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.progress import track

    from .bench import report, run, sweep
    from .bench.arrays import Arrays

    suites = options.suites or ["float32"]
    if unknown := set(suites) - set(_SUITES):
        raise ValueError(f"there is no suite {min(unknown)!r}; there are {', '.join(_SUITES)}")
    if options.cases < 1:
        raise ValueError(f"--cases must be 1 or more, not {options.cases}")
    if options.plot and not importlib.util.find_spec("matplotlib"):
        raise RuntimeError("--plot needs matplotlib: install tilemul's `plot` extra")
    for path in filter(None, (options.json, options.plot)):
        npy.check_target(path)

    arrays, is_sweep = Arrays(options.backend), "sweep" in suites
    seed = random.randrange(10**6) if options.seed is None else options.seed
    swept = sweep.cases(seed, options.cases * is_sweep, arrays)
    cases = [case for suite in suites for case in SUITES.get(suite, swept)]
    named = options.backend or (cases and cases[0].backend)
    device = BACKENDS[named or ("cuda" if arrays.on_gpu else "cpu")].describe()[0]
    title = f"{arrays.name} arrays; {device}" + f"; seed {seed}" * is_sweep
    seconds = options.seconds or (0.05 if is_sweep else 2)
    quiet = not sys.stderr.isatty()
    # A bar that redrew itself from a thread would disturb the timing.
    steps = track(
        cases, console=Console(stderr=True), transient=True, auto_refresh=False, disable=quiet
    )
    rows = []
    for case in steps:
        rows.append(run.measure(case, arrays, options.backend, options.peers, seconds))
        rows = sweep.worst_first(rows) if is_sweep else rows
        if options.json:  # each time, so that a run that is stopped keeps its rows
            report.write_json(rows, title, options.json)
    Console(width=None if sys.stdout.isatty() else 200).print(report.table(rows, title))
    if is_sweep:
        print(*sweep.summary(rows), sep="\n")
    if options.plot:
        report.write_plot(rows, title, options.plot)

"""Turns launches into machine code with Triton, and keeps it on disk.

Triton's own cache is left out, with `triton.compile`: a lookup there starts by hashing the whole
compiler, a damaged entry is trusted, and a read-only folder is an error.
"""

import hashlib
import json
import os
import re
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.experimental.gluon._runtime import GluonASTSource

from ...layout import ALIGNMENT
from .float64_steps import widened
from .kernels.pairs import joined
from .launch import (
    Factor,
    Launch,
    Multiple,
    Pointer,
    TileMap,
    integer_type,
    leaves,
    mapped,
    type_name,
)

_PARSING = threading.Lock()  # Python's parser can fail when two threads are in it


class Variant(NamedTuple):
    """All of a launch that the machine code depends on."""

    kernel: Any
    types: tuple[Any, ...]
    constants: tuple[tuple[tuple[int, ...], Any], ...]
    multiples: tuple[tuple[tuple[int, ...], int], ...]
    options: tuple[tuple[str, int | None], ...]

    @classmethod
    def of(cls, launch: Launch) -> "Variant":
        constants, multiples = [], []
        for path, leaf in leaves(launch.arguments):
            if isinstance(leaf, tl.constexpr):
                constants.append((path, leaf.value))
            elif isinstance(leaf, Multiple):
                multiples.append((path, leaf.of))
            elif isinstance(leaf, Pointer) and leaf.aligned:
                multiples.append((path, ALIGNMENT))
        types = mapped(_type_of, launch.arguments)
        options = (
            ("num_warps", launch.warps),
            ("num_stages", launch.stages),
            ("maxnreg", launch.registers),
        )
        return cls(launch.kernel, types, tuple(constants), tuple(multiples), options)


class Binary(NamedTuple):
    name: str
    threads: int
    shared_bytes: int
    parameters: int
    cubin: bytes


def _type_of(leaf: Any) -> str:
    match leaf:
        case Pointer():
            return "*" + type_name(leaf.dtype)
        case Factor():
            return type_name(leaf.dtype)
        case Multiple():
            return integer_type(leaf.value)
        case TileMap(start=start, tile=(rows, columns)):
            bits = 8 * start.dtype.itemsize
            layout = f"NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth={bits}, rank=2)"
            return f"tensordesc<{type_name(start.dtype)}[{rows}, {columns}],{layout}>"
        case int():
            return integer_type(leaf)
    return "constexpr"


def compile_variant(variant: Variant, arch: int) -> tuple[Binary, str]:
    """The machine code and its PTX. This needs no GPU."""
    kernel = variant.kernel
    source = (GluonASTSource if kernel.is_gluon() else ASTSource)(
        kernel,
        dict(zip(kernel.arg_names, variant.types, strict=True)),
        dict(variant.constants),
        {path: [["tt.divisibility", of]] for path, of in variant.multiples},
    )
    target = GPUTarget("cuda", arch, 32)
    backend, context = make_backend(target), ir.context()
    options = backend.parse_options(
        {**dict(variant.options), "enable_fp_fusion": True, "sanitize_overflow": False}
    )
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
    with _PARSING:
        code = source.make_ir(target, options, functions, modules, context)
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, source.language)
    facts, forms = {"target": target, **vars(options)}, {}
    for form, lower in stages.items():
        code = lower(code, facts)
        code = forms[form] = _amended(code, arch) if form == "ptx" else code
    name, ptx = facts["name"], forms["ptx"]
    if facts["global_scratch_size"] or facts["profile_scratch_size"]:
        raise RuntimeError(f"Triton wants scratch memory for {name}, which tilemul never passes")
    parameters = len(set(re.findall(rf"{name}_param_\d+", ptx)))
    return Binary(name, 32 * facts["num_warps"], facts["shared"], parameters, code), ptx


def _amended(ptx: str, arch: int) -> str:
    return joined(_doubled(widened(ptx) if arch == 90 else ptx))


def _doubled(ptx: str) -> str:
    """Triton hands each warp its role in a byte of shared memory, across this barrier. Unless it is
    passed twice, racecheck misses it, and reports that byte in every program that uses tilemul."""
    return re.sub(r"barrier\.sync\s+1;", r"\g<0> \g<0>", ptx)


def binaries(variants: Sequence[Variant], arch: int) -> list[Binary]:
    with ThreadPoolExecutor() as pool:  # most of a compilation runs outside the GIL
        return list(pool.map(lambda variant: _binary(variant, arch), variants))


def cache_directory() -> Path:
    chosen = os.environ.get("TILEMUL_CACHE_DIR")
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(chosen) if chosen else Path(caches, "tilemul")


def _binary(variant: Variant, arch: int) -> Binary:
    name = variant.kernel.__name__
    identity = repr((_source_digest(), triton.__version__, arch, name, variant[1:]))
    path = cache_directory() / f"{name}-{_digest(identity.encode()).decode()[:32]}"
    found = _read(path)
    if found is None:
        found, _ = compile_variant(variant, arch)
        _write(path, found)
    return found


@cache
def _source_digest() -> bytes:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return _digest(b"".join(path.read_bytes() for path in sources))


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _read(path: Path) -> Binary | None:
    """A file is a checksum, a line of JSON and the cubin. A damaged one counts as missing."""
    with suppress(OSError):
        checksum, _, content = path.read_bytes().partition(b"\n")
        if checksum == _digest(content):
            header, _, cubin = content.partition(b"\n")
            return Binary._make((*json.loads(header), cubin))
    return None


def _write(path: Path, binary: Binary) -> None:
    content = json.dumps(binary[:-1]).encode() + b"\n" + binary.cubin
    with suppress(OSError):  # without a cache, calls are only slower to start
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(_digest(content) + b"\n" + content)
        os.replace(file.name, path)  # other processes see all of it or nothing

"""Pairs of programs on Hopper, which fetch each tile of b once for both.

Programs 2i and 2i + 1 form a cluster, and own one tile above the other. They take turns to ask for
b's tile, which arrives in both rings, so a stage is free only when both have done with it. Long
products run at the power limit, so the energy that this saves becomes speed.

Gluon 3.6 has no words for clusters. `joined` puts them into the PTX of a kernel that has marks.
"""

import re

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ....layout import ceil_div
from ....problem import Product
from .tiles import View, count_tiles, locate_tile

# Whose PTX has been read. With any other, programs run singly and give the same bits.
_TRITONS = ("3.6.", "3.7.", "3.8.", "3.9.")
GAIN = 1.05
# A pair takes 2.5 us longer to start and end, and waits for the slower one's stores at each tile.
LEAST_TERMS = 2048
LEAST_TURNS = 3

FOR_BOTH = gl.constexpr("mov.b32 $0, 0; // for both")
FOR_ONE = gl.constexpr("mov.b32 $0, 0; // for one")

_CHANGES = {
    r"\.reqntid": r".explicitcluster .reqnctapercluster 2, 1, 1 \g<0>",
    # Every warp passes this barrier before it takes its role, and after.
    r"(?m)barrier\.sync\s+1;$": r"\g<0> barrier.cluster.arrive; barrier.cluster.wait;",
    # Only multipliers arrive with no count of bytes.
    r"(@%p\d+ )mbarrier\.arrive\.shared::cta\.b64 _, \[(%r\d+)\];": (
        r"\g<0> { .reg .b32 other; mov.b32 other, %cluster_ctarank; xor.b32 other, other, 1; "
        r"mapa.shared::cluster.u32 other, \2, other; "
        r"\1mbarrier.arrive.shared::cluster.b64 _, [other]; }"
    ),
}


@gluon.jit
def mark(WHICH: gl.constexpr) -> None:
    """Loads from FOR_BOTH to FOR_ONE arrive in both programs."""
    gl.inline_asm_elementwise(WHICH, "=r", [], gl.int32, False, 1)


@gluon.jit
def locate_own(
    tile: gl.tensor, c: View, ROWS: gl.constexpr, COLUMNS: gl.constexpr, TEAM: gl.constexpr
) -> tuple[gl.tensor, gl.tensor, gl.tensor]:
    """As `locate_tile`, for teams of 1 or 2. The second's tile may lie wholly outside c."""
    index, row, column = locate_tile(tile // TEAM, c, TEAM * ROWS, COLUMNS, 16 // TEAM)
    return index, row + tile % TEAM * ROWS, column


def team_and_tiles(p: Product, rows: int, columns: int, processors: int) -> tuple[int, int]:
    """2 if pairs pay and else 1, and the number of tiles for such teams."""
    singly, in_pairs = count_tiles(p, rows, columns), 2 * count_tiles(p, 2 * rows, columns)
    turns = ceil_div(singly, processors)
    is_long = p.k >= LEAST_TERMS and turns >= LEAST_TURNS
    fits = rows == 128 and processors % 2 == 0 and ceil_div(in_pairs, processors) <= 1.02 * turns
    pays = is_long and fits and triton.__version__.startswith(_TRITONS)
    return (2, in_pairs) if pays else (1, singly)


def joined(ptx: str) -> str:
    if "// for both" not in ptx:
        return ptx
    for pattern, new in _CHANGES.items():
        ptx = _changed(pattern, new, ptx)
    load = r"shared::\w+(\S+complete_tx::bytes)( .*\]);"
    multicast = r"shared::cluster\1.multicast::cluster\2, 3;"
    return re.sub(r"(?s)// for both.*?// for one", lambda x: _changed(load, multicast, x[0]), ptx)


def _changed(pattern: str, new: str, ptx: str) -> str:
    ptx, count = re.subn(pattern, new, ptx)
    if not count:  # the kernel would wait forever
        raise RuntimeError(f"the PTX of Triton {triton.__version__} lacks {pattern}")
    return ptx

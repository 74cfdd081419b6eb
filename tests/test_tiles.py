"""Every tile and form of the tiled kernels, whether or not the planner takes it at a small size."""

from functools import partial

import numpy as np
import pytest
from conftest import Route
from places import LAYOUTS, skip_without
from test_skinny import check

from tilemul import calls
from tilemul.dtypes import resolve

# For a type: its table of tiles, and what they multiply.
TABLES = [
    ("float32", "FLOAT32", "float32"),
    ("float32", "FLOAT64", "float64"),
    ("float64", "FLOAT64", "float64"),
    ("float16", "HALF", "float16"),
    ("int8", "BYTE", "int8"),
    ("complex64", "COMPLEX", "float64"),
    ("complex128", "COMPLEX", "float64"),
]


@pytest.fixture
def only(device_place, monkeypatch):
    """Gives the Route whose only choices are these launches, in the tidied forms if `tidy`."""
    skip_without("triton")
    from tilemul.backends.cuda import launch, plan_products, plan_tidy
    from tilemul.backends.cuda.plan import plan

    def route_of(launches, segments=1, applies_factors=True, tidy=None):
        route = launch.Route(0, launches, segments, applies_factors)

        def routes(p, gpu):
            own = partial(plan_tidy._launches, route, *tidy, gpu) if tidy else launches
            return [route._replace(launches=own)]

        monkeypatch.setitem(plan_products.KERNELS, "plain", routes)
        plan.cache_clear()
        calls._prepare.cache_clear()
        return Route(device_place, "plain")

    yield route_of
    plan.cache_clear()
    calls._prepare.cache_clear()


def forms(dtype, table, term, **options):
    from tilemul.backends.cuda import fma_tiles
    from tilemul.backends.cuda.kernels import fma, fma_complex

    kernel = fma_complex if "complex" in dtype else fma
    for tile in getattr(fma_tiles, table):
        yield tile, partial(kernel.launches, fma.Form(tile, resolve(term), **options))


@pytest.mark.parametrize(("dtype", "table", "term"), TABLES)
@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_every_tile(only, rng, dtype, table, term, layout):
    for tile, launches in forms(dtype, table, term):
        sizes = (1, tile.rows + 8, 2 * tile.step + 8, tile.columns + 8)
        check(only(launches), rng, sizes, dtype, (layout, layout, "padded"), (2, -1))


@pytest.mark.parametrize(("dtype", "table", "term"), TABLES)
@pytest.mark.parametrize("segments", [1, 3])
def test_the_other_way_round(only, rng, dtype, table, term, segments):
    _, launches = next(forms(dtype, table, term, is_transposed=True))
    check(only(launches, segments), rng, (2, 5, 150, 37), dtype, factors=(2, -1))


@pytest.mark.parametrize(("dtype", "table", "term"), TABLES[:5])
@pytest.mark.parametrize("k", [1, 15, 67, 128, 203])
@pytest.mark.parametrize("b_layout", ["padded", "transposed"])
def test_skewed_loads_drop_what_lies_round_a_row(only, rng, dtype, table, term, k, b_layout):
    _, launches = next(forms(dtype, table, term, a_aligning=16))
    route = only(launches, 1 + (k > 128))
    for layout in ("offset", "dense"):
        check(route, rng, (2, 21, k + 1, 9), dtype, (layout, b_layout, "dense"))


@pytest.mark.parametrize(("dtype", "table", "term"), TABLES[:5])
@pytest.mark.parametrize("n", [3, 67])
@pytest.mark.parametrize("layout", ["dense", "padded", "offset"])
def test_skewed_stores_keep_within_each_row(only, rng, dtype, table, term, n, layout):
    _, launches = next(
        forms(dtype, table, term, a_aligning=16 * (layout == "offset"), aligns_c=True)
    )
    check(only(launches), rng, (2, 35, 7, n), dtype, (layout,) * 3, (2, -1))


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "int64", "complex64", "complex128"])
@pytest.mark.parametrize("layout", ["dense", "offset"])
def test_every_tile_of_outer_products(only, rng, dtype, layout):
    from tilemul.backends.cuda.kernels import outer

    for rows, stores in outer.TILES:
        route = only(partial(outer.launches, (rows, stores)), applies_factors="x" not in dtype)
        sizes = (2, min(rows, 32) + 3, 3, stores * 16 // max(np.dtype(dtype).itemsize, 2) + 5)
        check(route, rng, sizes, dtype, (layout,) * 3, (1, 1))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("tidy", [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize("segments", [1, 2])
def test_a_tidied_operand(only, rng, layout, tidy, segments):
    _, launches = next(forms("float32", "FLOAT32", "float32"))
    check(only(launches, segments, tidy=tidy), rng, (2, 9, 131, 7), layouts=(layout,) * 3)

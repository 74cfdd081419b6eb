"""Every tile of the register-tiled kernel, whether or not the planner takes it at a small size."""

import pytest
from conftest import Route
from places import skip_without
from test_skinny import check

TABLES = {
    "float32": "FLOAT32_TILES",
    "float64": "FLOAT64_TILES",
    "float16": "HALF_TILES",
    "int8": "BYTE_TILES",
}


@pytest.mark.parametrize("dtype", TABLES)
@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_every_tile(device_place, monkeypatch, rng, dtype, layout):
    skip_without("triton")
    from tilemul import calls
    from tilemul.backends.cuda.kernels import fma
    from tilemul.backends.cuda.plan import plan

    route = Route(device_place, "mma" if dtype in ("float16", "int8") else "fma")
    for tile in getattr(fma, TABLES[dtype]):
        monkeypatch.setattr(fma, TABLES[dtype], (tile,))
        plan.cache_clear()
        calls._prepare.cache_clear()
        sizes = (1, tile.rows + 8, 2 * tile.step + 8, tile.columns + 8)
        check(route, rng, sizes, dtype, (layout, layout, "padded"), (2, -1))

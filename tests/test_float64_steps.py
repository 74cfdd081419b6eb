"""The rewritten PTX adds the same terms to each sum, in the same order."""

import random
import re

import pytest

from tilemul.backends.cuda.float64_steps import widened

STEP = (
    "\tmma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {{ {0} }}, {{ {1} }}, {{ {2} }}, {{ {0} }};"
)


def step(sums, a, b):
    return STEP.format(f"%rd{2 * sums}, %rd{2 * sums + 1}", f"%rd{a}", f"%rd{b}")


def evaluated(ptx):
    """Each register's value as an expression, at each store and at the end."""
    values, seen = {}, []

    def value(name):
        return values.get(name, name)

    for line in ptx.splitlines():
        names = re.findall(r"%rd\d+", line)
        if "mma" in line:
            sums, a, (b,), before = (re.findall(r"%rd\d+", x) for x in line.split("}")[:4])
            assert f"m{8 * len(a)}n8k4" in line
            added = [(value(x), value(a[i // 2]), value(b)) for i, x in enumerate(before)]
            values |= zip(sums, map(hash, added), strict=True)
        elif "xor" in line:
            values[names[0]] = hash(("minus", value(names[1])))
        elif "st." in line:
            seen.append(dict(values))
    return [*seen, values]


def test_steps_that_share_b_become_one():
    negation = "\txor.b64 \t%rd23, %rd24, -9223372036854775808;"
    lines = [
        step(0, 20, 22),
        "\t// a comment",
        "\t.loc\t1 9 2",
        "$L__tmp3:",
        "",
        negation,
        step(1, 20, 23),
    ]
    ptx = "\n".join([*lines, step(2, 21, 22), step(3, 21, 23), "\tret;"])
    assert (widened(ptx).count("m16n8k4"), widened(ptx).count("m8n8k4")) == (2, 0)
    assert evaluated(widened(ptx)) == evaluated(ptx)


@pytest.mark.parametrize("seed", range(5))
def test_any_order_of_steps_keeps_its_meaning(seed):
    rng = random.Random(seed)

    def operand():
        return rng.choice([0, 20, 20, 21, 21, 22, 22])  # the first is a sum

    def line():
        others = [f"xor.b64 %rd{operand()}, %rd{operand()}, -8;", "st.global.b64 [%r1], %rd0;"]
        return rng.choice([step(rng.randrange(4), operand(), operand())] * 8 + others)

    ptx = "\n".join([*(line() for _ in range(500)), "ret;"])
    assert "m16n8k4" in widened(ptx)
    assert evaluated(widened(ptx)) == evaluated(ptx)

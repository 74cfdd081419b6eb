"""Rewrites PTX so that Hopper multiplies float64 at its full speed.

Triton's tensor-core instruction for that type takes 8 rows, and costs Hopper as much as the one
for 16. Two that share their part of b are one for 16 rows, with the same registers.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_NAME = "mma.sync.aligned.m{rows}n8k4.row.col.f64.f64.f64.f64"
_STEP = re.compile(rf"\s*{re.escape(_NAME.format(rows=8))} {{(.+)}}, {{(.+)}}, {{(.+)}}, {{\1}};")
_NEGATION = re.compile(r"\s*xor\.b64\s+(%\w+), %\w+, -\d+;")
_REMARK = re.compile(r"\s*(//.*|\.loc\s.*|\$L__tmp\d+:)?")  # or a mark for debuggers


class Step(NamedTuple):
    """The registers of one instruction, which adds to its sums in place."""

    sums: str
    a: str
    b: str


def widened(ptx: str) -> str:
    return "\n".join(_lines(ptx))


def _lines(ptx: str) -> Iterator[str]:
    waiting: dict[str, Step] = {}  # for a partner with the same b
    for line in ptx.split("\n"):
        for due in [x for x in waiting.values() if not _can_follow(x, line)]:
            yield _instruction(waiting.pop(due.b))
        if not (found := _STEP.fullmatch(line)):
            yield line
        elif (step := Step(*found.groups())).b in waiting:
            yield _instruction(waiting.pop(step.b), step)
        else:
            waiting[step.b] = step


def _can_follow(step: Step, line: str) -> bool:
    if known := _STEP.fullmatch(line) or _NEGATION.fullmatch(line):
        is_overwritten = _registers(known[1]) & _registers(step.a + step.b)
        return not (is_overwritten or _registers(step.sums) & _registers(line))
    return bool(_REMARK.fullmatch(line))


def _registers(text: str) -> set[str]:
    return set(re.findall(r"%\w+", text))


def _instruction(*steps: Step) -> str:
    sums, a = ",".join(x.sums for x in steps), ",".join(x.a for x in steps)
    return (
        f"\t{_NAME.format(rows=8 * len(steps))} {{{sums}}}, {{{a}}}, {{{steps[0].b}}}, {{{sums}}};"
    )

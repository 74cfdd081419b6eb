"""A shader's text: files from `shaders/`, joined under the constants of one variant.

WGSL has no includes, generics or unrolling, so this adds two things. A part written for operand
`a` serves `b` when it is named `part:b`. And a loop from 0 to a constant that is marked
`// unrolled` is written out, which keeps the arrays that it indexes in registers.
"""

import re
from collections.abc import Mapping
from importlib import resources
from typing import NamedTuple

from ...layout import DType

THREADS = 256  # in every workgroup: the most that all adapters allow
INPUT_BINDINGS = (3, 5)  # each is followed by the same memory as vectors

Constant = bool | int | str
_UNROLLED = re.compile(
    r"^( *)for \(var (\w+) = 0; \2 < (\w+); \2\+\+\) \{ // unrolled\n(.*?)^\1\}\n", re.M | re.S
)


class Shader(NamedTuple):
    parts: tuple[str, ...]  # the last has the entry point
    element: str
    constants: tuple[tuple[str, Constant], ...]

    @classmethod
    def of(cls, parts: list[str], dtypes: list[DType], **constants: Constant) -> "Shader":
        """`dtypes` are c's and then the inputs'."""
        size = dtypes[0].itemsize
        bits = {
            f"{x}_BITS": f"{min(8 * t.itemsize, 32)}u" for x, t in zip("CAB", dtypes, strict=False)
        }
        element = f"vec{size // 4}<u32>" if size > 4 else "u32"
        write = "write_narrow" if size < 4 else "write"
        return cls(("work", write, *parts), element, tuple((bits | constants).items()))

    @property
    def inputs(self) -> int:
        return sum(part in ("read", "read:b") for part in self.parts)

    def text(self) -> str:
        constants: dict[str, Constant] = {"THREADS": f"{THREADS}u", **dict(self.constants)}
        constants["A_BINDING"], constants["B_BINDING"] = INPUT_BINDINGS
        lines = [f"alias Element = {self.element};"]
        for name, value in constants.items():
            lines.append(
                f"const {name} = {str(value).lower() if isinstance(value, bool) else value};"
            )
        return _unrolled("\n".join([*lines, *map(part_text, self.parts)]), constants)

    def __str__(self) -> str:
        shown = (f"{name}={x}" for name, x in self.constants if not isinstance(x, str))
        return f"{self.parts[-1]}({', '.join(shown)})"


def part_text(part: str) -> str:
    name, _, operand = part.partition(":")
    text = (resources.files(__package__) / "shaders" / f"{name}.wgsl").read_text("utf-8")
    if operand:
        text = re.sub(r"\bA_", f"{operand.upper()}_", re.sub(r"\ba_", f"{operand}_", text))
    return text


def _unrolled(text: str, constants: Mapping[str, Constant]) -> str:
    def turns(loop: re.Match[str]) -> str:
        indent, index, count, body = loop.groups()
        body = _unrolled(body, constants)
        return "".join(
            f"{indent}{{ const {index} = {turn}i;\n{body}{indent}}}\n"
            for turn in range(int(constants.get(count, count)))
        )

    return _UNROLLED.sub(turns, text)

"""A matrix's description in bytes, as BLAS and Metal give it, checked and turned into a Layout."""

import operator
from collections.abc import Sequence
from typing import Any

from .layout import DType, Layout, Shape, dense_strides


def described(
    shape: Sequence[int], dtype: DType, row_bytes: int | None, matrix_bytes: int | None
) -> Layout:
    """Rows and matrices follow each other without gaps, unless their strides are given."""
    sizes = tuple(map(operator.index, shape))
    if len(sizes) < 2 or min(sizes) < 0:
        raise ValueError(f"a matrix's shape is (rows, columns), after any batch axes, not {sizes}")
    *batch, rows, columns = sizes
    size = dtype.itemsize
    row = _stride("row_bytes", row_bytes, columns, columns, f"a row of {columns}", dtype)
    least = (rows - 1) * row + columns if rows else 0
    what = f"a matrix of {rows} rows of {row * size} bytes"
    matrix = _stride("matrix_bytes", matrix_bytes, rows * row, least, what, dtype)
    return Layout(sizes, (*(matrix * s for s in dense_strides(tuple(batch))), row, 1), dtype)


def _stride(name: str, given: int | None, usual: int, least: int, what: str, dtype: DType) -> int:
    if given is None:
        return usual
    stride = in_elements(name, given, dtype)
    if stride < least:
        raise ValueError(
            f"{name}={given} is too few: {what} needs {least * dtype.itemsize} in {dtype}"
        )
    return stride


def in_elements(name: str, count: int, dtype: DType) -> int:
    elements, rest = divmod(operator.index(count), dtype.itemsize)
    if rest or count < 0:
        raise ValueError(
            f"{name}={count} must be a multiple of {dtype}'s {dtype.itemsize} bytes, from 0 up"
        )
    return elements


def selected(layout: Layout, index: Any) -> tuple[Layout, int, bool]:
    """The part that an index selects, its offset in bytes, and whether it is one element.

    An integer drops a batch axis, and keeps a row or column as a matrix with one of them.
    """
    items = list(index) if isinstance(index, tuple) else [index]
    rank = len(layout.shape)
    at = next((i for i, item in enumerate(items) if item is ...), len(items))
    if len(items) - (at < len(items)) > rank:
        raise IndexError(f"{index} has too many indices for shape {layout.shape}")
    items[at : at + 1] = [slice(None)] * (rank - len(items) + (at < len(items)))
    shape, strides, offset = [], [], 0
    for axis, (item, size, stride) in enumerate(zip(items, *layout[:2], strict=True)):
        chosen = _range(item, size, axis, layout.shape)
        offset += chosen.start * stride if chosen else 0
        if isinstance(item, slice) or axis >= rank - 2:
            shape.append(len(chosen))
            strides.append(stride * chosen.step)
    part = Layout(tuple(shape), tuple(strides), layout.dtype)
    is_element = not any(isinstance(item, slice) for item in items)
    return part, offset * layout.dtype.itemsize if part.size else 0, is_element


def _range(item: Any, size: int, axis: int, shape: Shape) -> range:
    """Unlike NumPy, a slice that reaches outside is an error."""
    if isinstance(item, slice):
        ends = [operator.index(end) for end in (item.start, item.stop) if end is not None]
        if all(-size <= end <= size for end in ends):
            return range(*item.indices(size))
    elif isinstance(item, bool) or not hasattr(item, "__index__"):
        raise TypeError(f"a Matrix is indexed by integers and slices, not {type(item).__name__}")
    elif -size <= (position := operator.index(item)) < size:
        return range(position % size, position % size + 1)
    raise IndexError(f"{item} is out of bounds for axis {axis} of shape {shape}")

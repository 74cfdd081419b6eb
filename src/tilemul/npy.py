"""Reads and writes .npy files, and nothing else."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from .layout import DType, Shape


def read(path: Path) -> np.ndarray:
    """Maps the file, which never unpickles and finds a cut-off one before reading it."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        cause = str(error)
        for sign, plain in (
            ("EOF", "it is cut off"),
            ("magic string", "it is not a .npy file, as numpy.save writes"),
            ("greater than file size", "it is cut off"),
            ("Python objects", "it holds Python objects, which tilemul never unpickles"),
        ):
            if sign in cause:
                cause = plain
                break
        raise ValueError(f"cannot read {path}: {cause}") from None


def check_target(path: Path) -> None:
    """Finds before the work what would make a write fail after it."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {target.parent}")
    if not all(os.access(x, os.W_OK) for x in (target, target.parent) if x.exists()):
        raise ValueError(f"cannot write {path}: it or its folder is read-only")


@contextmanager
def writing(path: Path, shape: Shape, dtype: DType) -> Iterator[np.ndarray]:
    """A mapped draft, which replaces the file at once unless the block is left by an exception."""
    target = path.resolve()
    draft = target.with_name(f".tilemul-{secrets.token_hex(8)}.partial")
    try:
        with _blaming(path), draft.open("x+b") as file:
            array = np.lib.format.open_memmap(draft, "w+", dtype, shape)
            _reserve(file.fileno(), array.offset, array.nbytes)
            if target.exists():
                shutil.copymode(target, draft)
        yield array
        with _blaming(path):
            array.flush()
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """The user knows the output's name, not the draft's."""
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None


def _reserve(file: int, start: int, size: int) -> None:
    """A full disk is then an error here. In a write to mapped memory, it would kill the process."""
    if sys.platform == "linux":
        os.posix_fallocate(file, 0, start + size)
    else:
        os.lseek(file, start, os.SEEK_SET)
        while size:
            size -= os.write(file, bytes(min(size, 1 << 24)))

"""Reads and writes .npy files, and nothing else."""

import os
import secrets
import shutil
from pathlib import Path

import numpy as np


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
    """Finds before the work what would make `write` fail after it."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {target.parent}")
    if not all(os.access(x, os.W_OK) for x in (target, target.parent) if x.exists()):
        raise ValueError(f"cannot write {path}: it or its folder is read-only")


def write(path: Path, array: np.ndarray) -> None:
    """Replaces the file at once, so that an interrupted run leaves the old one whole."""
    target = path.resolve()
    draft = target.with_name(f".tilemul-{secrets.token_hex(8)}.partial")
    try:
        with draft.open("xb") as file:
            np.save(file, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)

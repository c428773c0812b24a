"""The files of a folder of results. A kill leaves each one whole or absent, and damage is found on reading."""

import io
import json
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import read_array, write_array

MANIFEST = "manifest.json"
Arrays = dict[str, np.ndarray]


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_arrays(path: Path, arrays: Arrays) -> None:
    """Save an ``.npz`` file. ``numpy.savez`` would take the names ``file`` and ``allow_pickle`` as its own."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                # Only version 3 holds any column name.
                write_array(member, array, (3, 0) if array.dtype.names else None, allow_pickle=False)
    write_atomically(path, content.getvalue())


def read_arrays(path: Path, last: str | None = None) -> Arrays:
    """Each member is read to its end, where its checksum is checked. ``numpy.load`` may stop short of that.

    :param last: The member that was written last. Damage to the archive's index can hide the final ones.
    """
    content = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(content) as archive:
            arrays = {
                name.removesuffix(".npy"): read_array(io.BytesIO(archive.read(name)), max_header_size=2**20)
                for name in archive.namelist()
            }
        if last is not None and last not in arrays:
            raise ValueError(f"It lacks {last}.")
    # zipfile, zlib and NumPy each raise several kinds of error, depending on which byte is wrong.
    except Exception as error:
        raise ValueError(f"{path} is damaged. Delete it and the shard will run again.") from error
    return arrays


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged. Restore it, or delete it and repeat the call that made it.") from error

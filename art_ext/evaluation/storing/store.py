"""A folder of results that can be resumed. A kill leaves each file whole or absent, and damage is found on reading."""

import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import read_array, write_array

from art_ext.storage import replacing

MANIFEST = "manifest.json"
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Store:
    """A manifest, and an ``.npz`` file for each piece of work. Nothing is written before `create`."""

    folder: Path

    def manifest(self) -> dict[str, Any]:
        """Empty if there is none."""
        path = self.folder / MANIFEST
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"{path} is damaged. Restore it, or delete it and repeat the call that made it."
            ) from error

    def check(self, manifest: dict[str, Any]) -> None:
        """Refuse a folder of another ``format_version`` or with other ``settings``."""
        saved = self.manifest() if (self.folder / MANIFEST).exists() else manifest
        if saved.get("format_version") != manifest["format_version"]:
            raise ValueError(
                f"{self.folder / MANIFEST} has format version {saved.get('format_version')}, and this release needs "
                f"{manifest['format_version']}. Upgrade art_ext or choose another folder. If it is damaged, delete it."
            )
        old, new = saved.get("settings", {}), manifest.get("settings", {})
        if changed := sorted(key for key in old | new if json.dumps(old.get(key)) != json.dumps(new.get(key))):
            raise self.refusal(f"{', '.join(changed)}; see {MANIFEST}", "Restore those")

    def refusal(self, cause: str, remedy: str) -> ValueError:
        return ValueError(
            f"{self.folder} holds results for other settings ({cause}). {remedy}, or choose another folder."
        )

    def create(self, manifest: dict[str, Any]) -> None:
        if not (self.folder / MANIFEST).exists():
            with replacing(self.folder / MANIFEST) as path:
                path.write_text(json.dumps(manifest, indent=1), encoding="utf-8")

    def write(self, name: str, arrays: Arrays, packed: bool = True) -> None:
        """``numpy.savez`` would take the keys ``file`` and ``allow_pickle`` as its own."""
        with (
            replacing(self.folder / name) as path,
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED if packed else zipfile.ZIP_STORED, True, 1) as archive,
        ):
            for key, array in arrays.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    # Only version 3 holds any column name.
                    write_array(member, array, (3, 0) if array.dtype.names else None, allow_pickle=False)

    def read(self, pattern: str, last: str) -> list[Arrays]:
        return [read_arrays(path, last) for path in sorted(self.folder.glob(pattern))]


def read_arrays(path: Path, last: str) -> Arrays:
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
        if last not in arrays:
            raise ValueError(f"It lacks {last}.")
    # zipfile, zlib and NumPy each raise several kinds of error, depending on which byte is wrong.
    except Exception as error:
        raise ValueError(f"{path} is damaged. Delete it and the shard will run again.") from error
    return arrays

"""What earlier releases stored, in today's form. No other module knows an old format."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

STUDY_1_FILES = f"images-{8 * '[0-9]'}.npz"
"""A study of format 1 has one model, and a file per shard with all its attacks."""
STUDY_1_LAST_MEMBER = "__fingerprint__"
UNRECORDED_NAMES = {"verbose", "batch_size", "summary_writer", "device", "device_type"}
"""Up to format 3, a checkpoint's identities left out every variable with one of these names."""
NUMPY_NUMBERS: list[Any] = [
    np.float64(0).__reduce__()[0],
    np.dtype,
    *(type(np.dtype(kind)) for kind in (np.int32, np.int64, np.float32, np.float64)),
]
"""Up to format 3, a scheduler's milestones could be stored as these. Loading them runs no code of the file's."""


class Study1(NamedTuple):
    """:param bounds: This format did not keep the pixels' range, which only the gallery needs."""

    records: pd.DataFrame
    x: np.ndarray
    x_adv: dict[str, np.ndarray]
    bounds: tuple[int, int] | None
    warnings: list[str]


def is_study_1(folder: Path, manifest: dict[str, Any]) -> bool:
    return any(folder.glob(STUDY_1_FILES)) or (manifest.get("format_version") == 1 and "settings" in manifest)


def study_1(shards: list[dict[str, np.ndarray]]) -> Study1:
    def joined(key: str, axis: int = 0) -> np.ndarray:
        return np.concatenate([shard[key] for shard in shards], axis)

    columns = {key.removeprefix("records."): joined(key) for key in shards[0] if key.startswith("records.")}
    records = pd.DataFrame(columns).sort_values("image", kind="stable", ignore_index=True)
    x, x_adv = joined("x"), joined("x_adv", axis=1)
    values = np.append(x, x_adv)
    bounds = next(((0, top) for top in (1, 255) if ((values >= 0) & (values <= top)).all()), None)
    by_attack = dict(zip(records["attack"].unique(), x_adv, strict=len(x) > 0))
    return Study1(records, x, by_attack, bounds, list(map(str, joined("warnings"))))


def checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    """With the settings that earlier formats left unsaid. Format 1 has no identities, and no digest to check."""
    unsaid = {"autocast": None, "focus": 0.0, "scheduler_step": "epoch"}
    lacking: dict[str, Any] = {"identities": {}, "digest": None} if content["format_version"] == 1 else {}
    return content | lacking | {"settings": unsaid | content["settings"]}


def complete_attributes(version: int, stored: dict[str, str], present: dict[str, str]) -> None:
    """Add to one of a checkpoint's identities the attributes that it never recorded, as they are now."""
    for path in present if version <= 3 else ():
        if UNRECORDED_NAMES & {name.lstrip("_").lower() for name in path.split("/")}:
            stored[path] = present[path]


def began_half_clean(settings: dict[str, Any]) -> bool:
    """Whether a checkpoint is of a run on the paper's mix of images. Up to format 2, that was the default."""
    return (settings.get("clean_share"), settings.get("focus")) == (0.5, 0)

"""Whether recomputed records match stored ones, with room for rounding that differs between machines."""

import numpy as np
import pandas as pd

RUN_COLUMNS = ("network", "method", "attack", "delta_levels", "flow_pixels", "channels")
OUTCOMES_ALLOWED = 1
MEDIAN_TOLERANCE = 0.03
# A median of fewer images is one image's luck.
FEWEST_FOR_A_MEDIAN = 10


def differences(fresh: pd.DataFrame, stored: pd.DataFrame, same_version: bool = True) -> list[str]:
    """Say where ``fresh`` departs from the rows of ``stored`` for the same runs and images.

    :param same_version: Whether one version of the attacks made both. If not, ``fresh`` must only be no weaker.
    """
    run_columns = [column for column in RUN_COLUMNS if column in fresh]
    keys = [*run_columns, "image"]
    new, old = fresh.set_index(keys), stored.set_index(keys)
    if missing := len(new.index.difference(old.index)):
        return [f"{missing} of {len(new)} records have no stored counterpart"]
    old = old.loc[new.index]
    if "success" not in new:
        same = np.isclose(new.to_numpy(float), old[new.columns].to_numpy(float), rtol=1e-5, atol=1e-6)
        return [f"{column} differs" for column in new.columns[~same.all(0)]]
    return [
        f"{' '.join(map(str, run))}: {difference}"
        for run, rows in new.groupby(run_columns, sort=False)
        for difference in (_run_differences if same_version else _run_weaknesses)(rows, old.loc[rows.index])
    ]


def _run_weaknesses(new: pd.DataFrame, old: pd.DataFrame) -> list[str]:
    now, before = (int((~rows["success"]).sum()) for rows in (new, old))
    return [f"{now} images survive, and {before} did"] if now > before + OUTCOMES_ALLOWED else []


def _run_differences(new: pd.DataFrame, old: pd.DataFrame) -> list[str]:
    found = []
    changed = ((new["success"] != old["success"]) | (new["clean_prediction"] != old["clean_prediction"])).sum()
    if changed > OUTCOMES_ALLOWED:
        found.append(f"{changed} of {len(new)} outcomes differ")
    if "ssim" not in new:
        return found
    broken = new["success"] & old["success"] & new["ssim"].notna() & old["ssim"].notna()
    if broken.sum() >= FEWEST_FOR_A_MEDIAN:
        # Image by image: rounding sends a few searches another way, and one of those may be the middle one.
        ratio = ((1 - new.loc[broken, "ssim"]) / (1 - old.loc[broken, "ssim"])).median()
        if abs(ratio - 1) > MEDIAN_TOLERANCE:
            found.append(f"1 - SSIM is {ratio:.3g} times the stored one on the median image")
    return found

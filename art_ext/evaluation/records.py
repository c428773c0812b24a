"""The table with a row per image, model and attack, and what follows from it."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Real

import numpy as np
import pandas as pd

from art_ext.metrics.table import STORED, check_limit, metric_columns, metric_of

WORST_CASE = "worst case"
NOTHING = "nothing"
"""What most attacks have `minimised`."""
NO_TARGET = ABSTAINS = -1
RATES = ("clean_rate", "attacked_rate", "spare_rate")
"""The share of a random model's draws that are right: clean, attacked, and attacked in a second set of draws."""
COLUMNS: dict[str, type] = {
    "image": int,
    **dict.fromkeys(("file", "model", "attack"), str),
    **dict.fromkeys(("label", "target", "clean_prediction", "prediction"), int),
    "success": bool,
    **dict.fromkeys(("seconds", "gradient_passes", "forward_passes", "scale", *RATES), float),
    **dict.fromkeys(("phase", "output"), str),
    **dict.fromkeys(("noise_success", "repeatable", "transfer"), bool),
    **dict.fromkeys(("minimised", "version"), str),
    "format_version": int,
}
"""All but the metrics, which stand between ``success`` and ``seconds``."""
REQUIRED_COLUMNS = ("image", "attack", "label", "clean_prediction", "prediction", "success")
FLAGS = ("correct", "robust", "broken", "clean_share", "robust_share", "spare_share")
AT_SLACK = 1e-4
"""float32 images put a change of exactly `eps` a little above it."""
MOST_FLIPS = 0.01
"""The share of clean predictions that rounding might change between two runs of one network."""


def metrics_in(records: pd.DataFrame, names: str | Iterable[str] | None = None) -> list[str]:
    """The columns for the metrics that are named, or else all: ours, and those that were given to `evaluate`."""
    numeric = [c for c in records.select_dtypes("number") if c not in COLUMNS]
    if names is not None:
        return metric_columns(names, numeric)
    order = list(records.columns)
    own = order[order.index("success") : order.index("seconds")] if "seconds" in order else []
    return [column for column in numeric if column in STORED or column in own]


def outcomes(records: pd.DataFrame, at: Mapping[str, float] | None = None) -> pd.DataFrame:
    """Checked records with the metrics as tables show them (``ssim`` becomes 1 - SSIM) and the `FLAGS`.

    ``correct``: right before the attack. ``robust``: right before and after. ``broken``: right before,
    wrong after, and at the target if there is one. For a random model these go by most of its draws, and the
    shares say how often it is right. For any other, the shares are the first two flags as numbers.

    :param at: An attack that changed an image by more than any of these distortions counts as failed.
    """
    _check(records)
    shown = {c: each.complement_of - records[c] for c, each in STORED.items() if each.complement_of and c in records}
    names = {
        "attack": records["attack"].astype(str),
        "model": records["model"].astype(str) if "model" in records else "",
    }
    results = records.assign(**names, **shown).reset_index(drop=True)
    correct = results["clean_prediction"] == results["label"]
    fooled = correct & (results["prediction"] != results["label"])
    clean_rate, attacked_rate, spare_rate = (results[c] if c in results else np.nan * correct for c in RATES)
    within = pd.Series(True, results.index)
    for column, limit in limits_of(results, at).items():
        if results[column][fooled & within].isna().any():
            raise ValueError(f"Some successes have no {column}, so `at` cannot tell whether they count.")
        if metric_of(column).larger_is_quieter:
            within &= results[column] >= limit
        else:
            within &= results[column] <= limit + (AT_SLACK * limit + 1e-7) * (column in ("l2", "linf"))
    fooled &= within
    robust = correct & ~fooled
    results = results.assign(
        correct=correct,
        robust=robust,
        broken=fooled & results["success"].astype(bool),
        clean_share=clean_rate.fillna(1.0 * correct),
        robust_share=attacked_rate.where(within, clean_rate).fillna(1.0 * robust),
        spare_share=spare_rate.where(within, clean_rate).fillna(1.0 * robust),
    )
    _check_runs(results)
    return results


def limits_of(records: pd.DataFrame, at: Mapping[str, float] | None) -> dict[str, float]:
    """The checked distortions of ``at``, by column."""
    if at is not None and not isinstance(at, Mapping):
        raise TypeError(f'`at` must give a distortion by metric, as in {{"ssim": 0.01}}, got {at!r}.')
    for name, limit in (at or {}).items():
        if not isinstance(limit, Real) or not float(limit) >= 0:
            raise ValueError(f"`at` needs a distortion of 0 or more for {name!r}, got {limit!r}.")
        check_limit("at", name, float(limit))
    return {metrics_in(records, name)[0]: float(limit) for name, limit in (at or {}).items()}


def loosely_bounded(records: pd.DataFrame, columns: Iterable[str], loose: bool) -> set[str]:
    """The models whose accuracy within a distortion would say more about their attacks than about them.

    :param loose: Without this, any such model is refused.
    """
    # Only a table that `evaluate` did not write lacks both columns.
    if not (columns := set(columns)) or not {"minimised", "version"} & set(records.columns):
        return set()

    def is_tight(minimised: str) -> bool:
        names = set(minimised.lower().split()) - {NOTHING}
        # The least budget settles its own norm, and nothing about how visible a change is.
        return columns <= names if "scale" in names else bool(names)

    said = pd.DataFrame({"model": records.get("model", ""), "minimised": records.get("minimised")}, records.index)
    said = said.fillna(NOTHING).astype(str).drop_duplicates()
    models = set(said["model"]) - set(said.loc[said["minimised"].map(is_tight).astype(bool), "model"])
    if models and not loose:
        raise ValueError(
            f"The records show no attack on {sorted(models)} that minimised or budgeted a perceptual metric. Other "
            "attacks change an image far more than they must, so accuracy within a distortion would be far too high. "
            "Evaluate a PerceptualAttack, or pass loose=True for an upper bound."
        )
    return models


def runs_of(results: pd.DataFrame, columns: list[str]) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each model's outcomes under each attack and, if it met several, under the worst case."""
    results = results[["image", "model", "attack", "label", *FLAGS, *columns]]
    for model, own in results.groupby("model", sort=False):
        attacks = list(own.groupby("attack", sort=False))
        yield from ((str(model), str(attack), rows) for attack, rows in attacks)
        if len(attacks) > 1:
            yield str(model), WORST_CASE, _worst_case(own, len(attacks), columns)


def _worst_case(results: pd.DataFrame, attacks: int, columns: list[str]) -> pd.DataFrame:
    """A row for each image that met every attack."""
    shared = results[results.groupby("image")["image"].transform("size") == attacks]
    flags = shared.groupby("image").agg(
        {"correct": "all", "robust": "all", "broken": "any", "clean_share": "mean", "label": "first"}
    )
    # The lowest of several noisy shares would be too low, so other draws choose the attack.
    flags["robust_share"] = shared.sort_values("spare_share", kind="stable").groupby("image")["robust_share"].first()
    successes = shared[shared["broken"]].groupby("image")
    quietest = {c: successes[c].agg("max" if metric_of(c).larger_is_quieter else "min") for c in columns}
    return flags.assign(**quietest).reset_index()


def transfers_in(results: pd.DataFrame) -> set[tuple[str, str]]:
    """The (model, attack) pairs where the attack was built on another model."""
    marked = results.loc[results["transfer"].eq(True), ["model", "attack"]] if "transfer" in results else results[:0]
    return set(marked.drop_duplicates().itertuples(index=False, name=None))


def labelled_runs(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of each model and attack, under the name that a figure gives them."""
    several, transfers = results["model"].nunique() > 1, transfers_in(results)
    return {
        f"{model}: " * several + str(attack) + " (transfer)" * ((model, attack) in transfers): rows
        for (model, attack), rows in results.groupby(["model", "attack"], sort=False)
    }


def _check(records: pd.DataFrame) -> None:
    if missing := [column for column in REQUIRED_COLUMNS if column not in records]:
        raise ValueError(f"The records lack the columns {missing}. Pass the records of `evaluate`.")
    if records.empty:
        raise ValueError("The records are empty. Evaluate at least one image.")
    if "version" in records and len(versions := records["version"].unique()) > 1:
        raise ValueError(
            f"The records mix versions of art_ext ({[v if pd.notna(v) else 'none' for v in versions]}), whose attacks "
            "give other results. Compute the older ones again or, to mix them anyway, drop the `version` column."
        )
    required = [column for column in (*REQUIRED_COLUMNS, "model") if column in records]
    if gaps := [column for column in required if records[column].isna().any()]:
        raise ValueError(f"The records have gaps in {gaps}. Fill those, and read a CSV file with `read_records`.")


def _check_runs(results: pd.DataFrame) -> None:
    """Refuse rows that only seem to be of one model and one set of images."""
    attack, attacks = pd.factorize(results["attack"])
    if WORST_CASE in attacks:
        raise ValueError(f"{WORST_CASE!r} names the summary's last row. Give that attack another name.")
    image = pd.factorize(results["image"])[0]
    seen = pd.factorize(image + len(image) * pd.factorize(results["model"])[0])[0]
    if not pd.Index(seen * len(attacks) + attack).is_unique:
        raise ValueError(
            "The records hold an image twice under one model and attack. Select the rows of one run, or name "
            "the models in a `model` column."
        )
    # Models may number the class of one file in their own ways.
    if _differ(results["label"], seen).any() or _differ(results.get("file", results["label"]), image).any():
        raise ValueError("The records give one `image` several labels or files. Summarise each data set by itself.")
    flips = _differ(results["clean_prediction"], seen)
    if "repeatable" in results:
        flips &= results["repeatable"].eq(True).groupby(results["model"]).transform("all").to_numpy()
    if len(np.unique(seen[flips])) > MOST_FLIPS * (seen.max() + 1):
        raise ValueError(
            "The clean predictions differ between attacks, so the records come from several networks. Name "
            "those in a `model` column."
        )


def _differ(values: pd.Series, groups: np.ndarray) -> np.ndarray:
    """Whether each value differs from one chosen value of its group."""
    codes = pd.factorize(values)[0]
    chosen = np.empty(groups.max() + 1, codes.dtype)
    chosen[groups] = codes
    return codes != chosen[groups]

"""Signs that an evaluation overstates robustness, after Carlini et al. 2019 (arXiv:1902.06705)."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from art_ext.evaluation.records import NO_TARGET, REQUIRED_COLUMNS, outcomes, transfers_in
from art_ext.evaluation.statistics.numbering import misnumbering

OUTPUT_FAULTS = {
    "nan": "NaN or infinite pixels for {} images, which count as failed attacks. Check the model's "
    "gradients and lower the attack's step size",
    "clipped": "pixels outside the range for {} images, which were clipped before they were classified. Give "
    "the attack's estimator the right clip_values",
    "projected": "changes beyond its own eps for {} images, which were brought back into that budget before they "
    "were classified. Check the attack's units and step size",
    "overshot": "changes beyond its own eps for {} images. It names no `norm`, so they were classified as they "
    "were, and the figures are not those of that budget. Give it a `norm`, or clip its output",
}
NEEDED = (*REQUIRED_COLUMNS, "model", "target", "broken", "output", "noise_success", "repeatable")
Traits = Mapping[str, Any]


class SanityWarning(UserWarning):
    """An evaluation's figures should be doubted."""


def findings(records: pd.DataFrame, traits: Mapping[tuple[str, str], Traits]) -> Iterator[str]:
    """A message with a remedy for each check that fails.

    :param traits: What is known of each (model, attack) beside its records.
    """
    results = outcomes(records)
    if not set(NEEDED) <= set(results):
        return
    transfers = transfers_in(results)
    models = results[list(NEEDED)].groupby("model", sort=False)
    for model, own in models:
        # A transfer attack has no gradients of this model, so its failure says nothing about them.
        direct = {
            name: traits.get((model, name), {}) for name in own["attack"].unique() if (model, name) not in transfers
        }
        # Of a random model, single images fall one way or the other by chance.
        nested = direct if results.loc[own.index, "repeatable"].all() else {}
        for message in (
            *_of_model(own, "clean_rate" in records),
            *_weaker_than_parts(own, nested),
            *_of_attacks(own, direct),
        ):
            yield f"On {model!r}: {message}" if len(models) > 1 else message
    counts = results.groupby(["model", "attack"], sort=False).size()
    if counts.min() < (images := results["image"].nunique()):
        model, attack = counts.idxmin()
        yield (
            f"Not every attack has met every image: {attack!r}{f' on {model!r}' if len(models) > 1 else ''} has "
            f"{counts.min()} of {images}. Evaluate the rest, or use `compare`, which takes the shared images."
        )


def _of_model(results: pd.DataFrame, has_rates: bool) -> Iterator[str]:
    if not results["repeatable"].all() and not has_rates:
        yield (
            "The classifier's predictions change between calls, and these records hold one draw for each image, so "
            "their accuracies are wrong. Evaluate it again."
        )
    clean = results.drop_duplicates("image")
    # `evaluate` stops for this beforehand, if the images that it can look at then show it.
    if message := misnumbering(clean["label"].to_numpy(np.int64), clean["clean_prediction"].to_numpy(np.int64)):
        yield message


def _weaker_than_parts(results: pd.DataFrame, attacks: Mapping[str, Traits]) -> Iterator[str]:
    threats = {name: own["threat"] for name, own in attacks.items() if own.get("threat") is not None}
    nested = [
        (whole, part)
        for whole, part in itertools.permutations(threats, 2)
        if attacks[part]["goal"] == attacks[whole]["goal"]
        and _contains(threats[whole], threats[part])
        and not _contains(threats[part], threats[whole])
    ]
    if not nested:
        return
    broken = results.astype({"broken": float}).pivot(index="image", columns="attack", values="broken")
    for whole, pairs in itertools.groupby(nested, lambda pair: pair[0]):
        missed = {part: (broken[part] > broken[whole]).sum() for _, part in pairs}
        if winners := [f"{part!r} breaks {count}" for part, count in missed.items() if count]:
            yield (
                f"{whole!r} is weaker than a part of its threat: of the images that resist it, "
                f"{' and '.join(winners)}. Raise its max_iter, and report the worst case over all attacks."
            )


def _of_attacks(results: pd.DataFrame, direct: Mapping[str, Traits]) -> Iterator[str]:
    for name, own in results[results["output"] != "skipped"].groupby("attack", sort=False):
        by_noise, by_attack, outputs = own["noise_success"].sum(), own["broken"].sum(), own["output"].value_counts()
        should_succeed = name in direct and not direct[name].get("may_fail")
        # An attack that leaves no survivor cannot overstate robustness.
        if should_succeed and by_noise >= max(1, by_attack) and by_attack < len(own):
            yield (
                f"Random noise does as well as {name!r}: it breaks {by_noise} of {len(own)} images and the "
                f"attack {by_attack}. The gradients may be masked or the attack too short: raise max_iter, "
                "and try BPDA or a black-box attack."
            )
        if should_succeed and outputs.get("unchanged") == len(own):
            yield (
                f"{name!r} returned every image unchanged. If its budget is not zero, look for masked "
                "gradients, and try BPDA or a black-box attack."
            )
        misled = (own["prediction"] != own["label"]) & (own["target"] != NO_TARGET)
        if should_succeed and not by_attack and misled.any():
            yield (
                f"{name!r} changed {misled.sum()} predictions and reached none of its targets. Check that it aims at "
                "the classes that it is given, and not at ones of its own."
            )
        for fault, message in OUTPUT_FAULTS.items():
            if fault in outputs:
                yield f"{name!r} returned {message.format(outputs[fault])}."


def _contains(whole: list[tuple[str, list[float]]], part: list[tuple[str, list[float]]]) -> bool:
    """Whether one outline allows all that another does."""
    # One iterator for all of the part's stages, as they must occur in the same order.
    remaining = iter(whole)
    return all(
        any(kind == other and np.all(np.less_equal(inner, np.multiply(outer, 1 + 1e-6))) for other, outer in remaining)
        for kind, inner in part
    )

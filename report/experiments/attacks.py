"""Attack one shard's images and measure the result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import rshift
from typing import Any, cast

import numpy as np
import pandas as pd
from art.estimators.classification import PyTorchClassifier

from art_ext import Color, ComposedAttack, Threat
from art_ext.attacks import PAPER_ATTACKS, DeltaStAdvAttack, MinimalAttack, PerceptualAttack
from art_ext.evaluation import evaluate
from benchmarks import peers
from report.experiments.plan import COLOUR, LIBRARY_THREATS, SMOOTH, THREATS, Shard

METRICS = ("ssim", "ssim_authors", "lpips_vgg", "l2", "linf")
JUDGES = ("cvvdp", "flip")
JUDGED_EXPERIMENTS = ("least_visible", "tradeoff", "judges")
OUTCOME_COLUMNS = ("image", "label", "clean_prediction", "prediction", "success")
PASS_COLUMNS = ("gradient_passes", "forward_passes")
SMOOTH_SPACING = 4
COLOUR_BUDGET = Color(hue=18, saturation=0.3, brightness=0.1, contrast=0.3)


def attack_images(
    shard: Shard, classifier: PyTorchClassifier, x: np.ndarray, y: np.ndarray, metrics: Sequence[str] = ()
) -> tuple[pd.DataFrame, dict[str, np.ndarray], tuple[str, ...]]:
    """Return a record per image and method, the shard's gallery row if it has one, and any warnings.

    :param metrics: By default, those that the book shows of the shard's experiment.
    """
    metrics = metrics or METRICS + JUDGES * (shard.experiment in JUDGED_EXPERIMENTS)
    attacks = {method: _attack(shard, method, classifier, x) for method in shard.methods}
    pictured = shard.experiment in ("gallery", "imagenet")
    evaluation = evaluate(
        classifier,
        x,
        y,
        attacks,
        metrics=metrics,
        keep=len(x) * pictured,
        seed=shard.seed,
        shard_size=len(x),
        verbose=False,
    )
    found = evaluation.records
    records = pd.DataFrame({"network": shard.network, "method": found["attack"], "attack": shard.threat})
    if shard.budget_shares:
        addition, flow = _budgets(shard.budget_shares, classifier, x)
        records = records.assign(delta_levels=round(255 * addition, 6), flow_pixels=round(flow, 6))
    records = records.join(found[[*OUTCOME_COLUMNS, *metrics]]).join(found[list(PASS_COLUMNS)].fillna(0).astype(int))
    if "scale" in attacks:
        records["scale"] = found["scale"]
    records["image"] += shard.start

    pictures = {}
    if evaluation.examples:
        success = found.pivot(index="image", columns="attack", values="success")
        stand_in = (success["search"] & ~success["paper"]).to_numpy()[:, None, None, None]
        shown = np.where(stand_in, evaluation.examples.x_adv["search"], evaluation.examples.x_adv["paper"])
        # Differences compress far better than images do.
        pictures[picture_key(shard.network, shard.threat)] = to_levels(shown).astype(np.int16) - to_levels(x)
        if "ssim" in attacks:
            least = to_levels(evaluation.examples.x_adv["ssim"]).astype(np.int16) - to_levels(x)
            pictures[picture_key(shard.network, f"{shard.threat}/ssim")] = least
        if shard.threat == THREATS[0]:
            pictures[picture_key(shard.network, "original")] = to_levels(x)
    return records, pictures, evaluation.warnings


def picture_key(network: str, row: str) -> str:
    return f"{network}/{row}"


def to_levels(x: np.ndarray) -> np.ndarray:
    return np.rint(255 * x).astype(np.uint8)


def _attack(shard: Shard, method: str, classifier: PyTorchClassifier, x: np.ndarray) -> Any:
    if method == "library":
        library = peers.paper_library(classifier, LIBRARY_THREATS[shard.threat])
        return lambda x, y: library(x, y).clip(0, 1)
    threat = _threat(shard, classifier, x)
    options: dict[str, Any] = {"seed": shard.seed, "max_iter": shard.max_iter, "precision": "float32"}
    if method in ("search", "paper"):
        # The paper did not round its images.
        return ComposedAttack(classifier, threat, optimizer=cast(Any, method), savable=method == "search", **options)
    if method == "scale":
        return MinimalAttack(classifier, threat, **options)
    return PerceptualAttack(classifier, threat, cast(Any, method.split("+")), **options)


def _threat(shard: Shard, classifier: PyTorchClassifier, x: np.ndarray) -> Threat:
    if shard.threat in PAPER_ATTACKS:
        budgets = _budgets(shard.budget_shares, classifier, x) if shard.budget_shares else ()
        return PAPER_ATTACKS[shard.threat](classifier, *budgets).threat_for(x)
    addition, flow = cast(Any, DeltaStAdvAttack(classifier).threat_for(x).stages)
    stages = {"δ": addition, SMOOTH: replace(flow, spacing=SMOOTH_SPACING), COLOUR: COLOUR_BUDGET}
    return reduce(rshift, (stages[name] for name in shard.threat.split("+")))


def _budgets(shares: tuple[float, float], classifier: PyTorchClassifier, x: np.ndarray) -> tuple[float, ...]:
    stages = DeltaStAdvAttack(classifier).threat_for(x).stages
    return tuple(share * float(np.max(stage.bounds()[1])) for share, stage in zip(shares, stages, strict=True))

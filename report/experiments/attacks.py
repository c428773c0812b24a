"""Attack one shard's images and measure the result."""

from collections.abc import Sequence
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
from art.estimators.classification import PyTorchClassifier

from art_ext.attacks import PAPER_ATTACKS, DeltaStAdvAttack, PerceptualAttack, ThreatAttack
from art_ext.evaluation import evaluate
from report.experiments.plan import THREATS, Shard

METRICS = ("ssim", "lpips_vgg", "l2", "linf")
OUTCOME_COLUMNS = ("image", "label", "clean_prediction", "prediction", "success")
PASS_COLUMNS = ("gradient_passes", "forward_passes")
IMAGENET_GALLERY_THREATS = THREATS[:-1]


def attack_images(
    shard: Shard, classifier: PyTorchClassifier, x: np.ndarray, y: np.ndarray, metrics: Sequence[str] = METRICS
) -> tuple[pd.DataFrame, dict[str, np.ndarray], tuple[str, ...]]:
    """Return a record per image and method, the shard's gallery row if it has one, and any warnings."""
    attacks = {method: _attack(shard, method, classifier, x) for method in shard.methods}
    pictured = shard.experiment == "gallery" or (
        shard.experiment == "imagenet" and shard.threat in IMAGENET_GALLERY_THREATS
    )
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
    records = records.join(found[[*OUTCOME_COLUMNS, *metrics]]).join(found[list(PASS_COLUMNS)].astype(int))
    records["image"] += shard.start

    pictures = {}
    if evaluation.examples:
        success = found.pivot(index="image", columns="attack", values="success")
        stand_in = (success["search"] & ~success["paper"]).to_numpy()[:, None, None, None]
        shown = np.where(stand_in, evaluation.examples.x_adv["search"], evaluation.examples.x_adv["paper"])
        # Differences compress far better than images do.
        pictures[picture_key(shard.network, shard.threat)] = to_levels(shown).astype(np.int16) - to_levels(x)
        if shard.threat == THREATS[0]:
            pictures[picture_key(shard.network, "original")] = to_levels(x)
    return records, pictures, evaluation.warnings


def picture_key(network: str, row: str) -> str:
    return f"{network}/{row}"


def to_levels(x: np.ndarray) -> np.ndarray:
    return np.rint(255 * x).astype(np.uint8)


def _attack(shard: Shard, method: str, classifier: PyTorchClassifier, x: np.ndarray) -> ThreatAttack:
    budgets = _budgets(shard.budget_shares, classifier, x) if shard.budget_shares else ()
    options: dict[str, Any] = {"seed": shard.seed, "max_iter": shard.max_iter, "precision": "float32"}
    attack = PAPER_ATTACKS[shard.threat](classifier, *budgets, **options)
    if method in ("search", "paper"):
        # The paper did not round its images.
        attack.set_params(optimizer=method, savable=method == "search")
        return attack
    return PerceptualAttack(classifier, attack.threat_for(x), cast(Literal["ssim", "lpips"], method), **options)


def _budgets(shares: tuple[float, float], classifier: PyTorchClassifier, x: np.ndarray) -> tuple[float, ...]:
    stages = DeltaStAdvAttack(classifier).threat_for(x).stages
    return tuple(share * float(np.max(stage.bounds()[1])) for share, stage in zip(shares, stages, strict=True))

"""What a run is made of, so that its checkpoint resumes no other."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from art.estimators.classification import PyTorchClassifier
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from art_ext.attributes import attributes
from art_ext.identity import CLASSIFIER, Identity, identify_model, identify_threat
from art_ext.image_format import ImageFormat
from art_ext.threats import Threat

Identities = dict[str, Identity]
WEIGHTS = "model/weights"
IMPLEMENTATION = {"params", "param_names", "foreach", "fused", "capturable"}
"""Entries of a parameter group that do not change the update."""


def identify_run(
    classifier: PyTorchClassifier,
    threats: Sequence[Threat],
    scheduler: LRScheduler | None,
    augment: object,
    image_format: ImageFormat,
    known: Sequence[object],
) -> Identities:
    """:param known: Objects that `augment` or a schedule may refer to, and that are identified elsewhere."""
    model, optimizer = classifier.model, classifier.optimizer
    names = {id(weight): name for name, weight in model.named_parameters() if weight.requires_grad}
    groups = [
        {name: group[name] for name in group if name not in IMPLEMENTATION}
        | {"trains": [names.get(id(weight)) for weight in group["params"]]}
        for group in optimizer.param_groups
    ]
    # Probes run in eval mode, so they miss rates of dropout, batch norm's momentum and fit-time defences.
    train_mode = {
        "rates": {
            f"{path}.{name}": value
            for path, module in model.named_modules()
            for name, value in vars(module).items()
            if isinstance(value, float) and not name.startswith("_")
        },
        "apply_fit": [step.apply_fit for step in classifier.preprocessing_operations],
    }
    parts = {"optimizer": groups, "scheduler": _schedule(scheduler), "augment": augment, "train mode": train_mode}
    return {
        CLASSIFIER: identify_model(classifier, image_format),
        **{f"threat {number}": identify_threat(threat, image_format) for number, threat in enumerate(threats, 1)},
        **{name: Identity(attributes(part, (*known, classifier, model, optimizer))) for name, part in parts.items()},
    }


def _schedule(scheduler: LRScheduler | None) -> dict[str, Any] | None:
    """The state has a scheduler's private settings, and the object has its functions."""
    if scheduler is None:
        return None
    chained = [_schedule(each) for each in getattr(scheduler, "_schedulers", ())]
    return {"settings": scheduler, "state": scheduler.state_dict(), "chained": chained}


def outline(threats: Sequence[Threat], optimizer: Optimizer, scheduler: LRScheduler | None) -> dict[str, Any]:
    """The main facts, as plain values that a reader of the checkpoint can see."""
    return {
        "threat": [
            [[type(stage).__name__, *(np.asarray(b).tolist() for b in stage.bounds())] for stage in threat.stages]
            for threat in threats
        ],
        "optimizer": type(optimizer).__name__,
        "scheduler": type(scheduler).__name__,
        "learning_rate": float(optimizer.defaults["lr"]),
    }


def differences(part: str, stored: Identity, present: Identity, own_weights: bool) -> list[str]:
    """:param own_weights: The model holds weights from the checkpoint itself, which need not be the starting ones."""
    found = stored.differences(present)
    if part == CLASSIFIER and WEIGHTS in found:
        # Other weights answer the probes otherwise, which says nothing more.
        rest = replace(stored, responses={}).differences(replace(present, responses={}), state=[f"/{WEIGHTS}"])
        return ["starting weights"] * (not own_weights) + [f"{part} ({name})" for name in rest[:1]]
    return [f"{part} ({name})" for name in found[:1]]

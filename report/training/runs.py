"""One recipe's run: training it, and the files that it leaves."""

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from art.estimators.classification import PyTorchClassifier

from art_ext import __version__
from art_ext.models import cifar10_classifier, describe_device
from art_ext.training.checkpoint import save_atomically
from report.training import FORMAT_VERSION
from report.training.recipes import RECIPES, train

IMAGES = 20000
PACKAGES = ("torch", "adversarial-robustness-toolbox", "timm")


def make(
    name: str, images: int, out: Path, epochs: int | None = None
) -> tuple[PyTorchClassifier, dict[str, dict[str, Any]]]:
    """Train or resume a network, and first the one that it continues. Saves their weights and returns their records."""
    recipe = RECIPES[name].lasting(epochs)
    network, records = (
        make(recipe.after, images, out, epochs) if recipe.after else (cifar10_classifier(recipe.start), {})
    )
    device, weights = describe_device(network.device), out / f"{name}.resnet32.pt"
    print(f"Training {name} on {device}")
    history = train(recipe, network, images, out / f"{name}.{images}.checkpoint.pt")
    save_atomically({key: value.cpu() for key, value in network.model.state_dict().items()}, weights)
    print(f"Saved {weights}")
    records[name] = {
        "format_version": FORMAT_VERSION,
        "recipe": {**asdict(recipe), "images": images},
        "device": device,
        "versions": {package: version(package) for package in PACKAGES} | {"art_ext": __version__},
        "history": [row if row["epoch"] else {**row, "loss": None} for row in history],
    }
    return network, records


def write_records(folder: Path, records: dict[str, dict[str, Any]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, record in records.items():
        (folder / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


def write_outcomes(folder: Path, name: str, kept: pd.DataFrame) -> None:
    kept.to_csv(folder / f"{name}.csv", lineterminator="\n")

"""Fine-tune ResNet-32 against a threat. A run that is killed resumes from its last epoch."""

import argparse
import json
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

from art.estimators.classification import PyTorchClassifier

from art_ext import __version__
from art_ext.models import cifar10_classifier, describe_device
from art_ext.training.checkpoint import save_atomically
from report.training import FORMAT_VERSION
from report.training.assess import assess
from report.training.recipes import DEFAULT_RECIPES, RECIPES, Recipe, train


def make(name: str, recipe: Recipe, images: int, out: Path) -> PyTorchClassifier:
    """Train a network, and save its weights and its record."""
    network = cifar10_classifier(recipe.start)
    device, weights = describe_device(network.device), out / f"{name}.resnet32.pt"
    print(f"Training {name} on {device}")
    history = train(recipe, network, images, out / f"{name}.{images}.checkpoint.pt")
    save_atomically({key: value.cpu() for key, value in network.model.state_dict().items()}, weights)
    record = {
        "format_version": FORMAT_VERSION,
        "recipe": {**asdict(recipe), "images": images},
        "device": device,
        "versions": {package: version(package) for package in ("torch", "adversarial-robustness-toolbox", "timm")}
        | {"art_ext": __version__},
        "history": [row if row["epoch"] else {**row, "loss": None} for row in history],
    }
    (out / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    print(f"Saved {weights}")
    return network


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m report.training", description=__doc__)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(DEFAULT_RECIPES))
    parser.add_argument("--images", type=int, default=20000, help="training images; 50000 is the whole set")
    parser.add_argument("--epochs", type=int, help="in place of the recipe's own number")
    parser.add_argument("--out", type=Path, default=Path("out/networks"))
    parser.add_argument("--assess", type=int, default=0, metavar="N", help="then attack N test images from 3000 on")
    parser.add_argument("--doubt", action="store_true", help="with --assess, try other attacks on the survivors")
    args = parser.parse_args(arguments)
    if args.doubt and not args.assess:
        parser.error("--doubt needs --assess")
    for name in args.recipes:
        recipe = RECIPES[name] if args.epochs is None else replace(RECIPES[name], epochs=args.epochs)
        network = make(name, recipe, args.images, args.out)
        if args.assess:
            with without_tf32():
                kept = assess(network, recipe, args.assess, args.doubt, args.out / f"{name}.shards")
            kept.to_csv(args.out / f"{name}.csv", lineterminator="\n")
            print(kept.mean().map("{:.1%}".format).to_string())


if __name__ == "__main__":
    main()

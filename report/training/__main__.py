"""Fine-tune ResNet-32 against a threat. A run that is killed resumes from its last epoch."""

import argparse
import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import torch

from art_ext.models import cifar10_classifier, describe_device
from art_ext.training.state import save_atomically
from report.training.assess import assess
from report.training.recipes import BATCH_SIZE, PAPER_RECIPES, RECIPES, train

FORMAT_VERSION = 1


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m report.training", description=__doc__)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(PAPER_RECIPES))
    parser.add_argument("--images", type=int, default=20000, help="training images; 50000 is the whole set")
    parser.add_argument("--out", type=Path, default=Path("out/networks"))
    parser.add_argument("--assess", type=int, default=0, metavar="N", help="then attack N test images from 3000 on")
    args = parser.parse_args(arguments)
    device = describe_device(cifar10_classifier().device)
    print(f"Device: {device}")
    for name in args.recipes:
        recipe, weights = RECIPES[name], args.out / f"{name}.resnet32.pt"
        classifier, history = train(recipe, args.images, args.out / f"{name}.{args.images}.checkpoint.pt")
        save_atomically({key: value.cpu() for key, value in classifier.model.state_dict().items()}, weights)
        record = {
            "format_version": FORMAT_VERSION,
            "recipe": {**asdict(recipe), "images": args.images, "batch_size": BATCH_SIZE},
            "device": device,
            "versions": {package: version(package) for package in ("torch", "adversarial-robustness-toolbox")},
            "history": [row if row["epoch"] else {**row, "loss": None} for row in history],
        }
        (args.out / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
        print(f"Saved {weights}")
        if args.assess:
            torch.backends.cudnn.allow_tf32 = False  # As for the report's other results.
            kept = assess(classifier, recipe.threat, args.assess, doubt=recipe.budget_share < 1)
            kept.to_csv(args.out / f"{name}.csv")
            print(kept.mean().map("{:.1%}".format).to_string())


if __name__ == "__main__":
    main()

"""Fine-tune ResNet-32 against a threat. A run that is killed resumes from its last epoch."""

import argparse
from dataclasses import replace
from pathlib import Path

from report.training.assess import assess
from report.training.recipes import DEFAULT_RECIPES, RECIPES
from report.training.runs import IMAGES, make, write_outcomes, write_record


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m report.training", description=__doc__)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(DEFAULT_RECIPES))
    parser.add_argument("--images", type=int, default=IMAGES, help="training images; 50000 is the whole set")
    parser.add_argument("--epochs", type=int, help="in place of the recipe's own number")
    parser.add_argument("--out", type=Path, default=Path("out/networks"))
    parser.add_argument("--assess", type=int, default=0, metavar="N", help="then attack N test images from 3000 on")
    parser.add_argument("--doubt", action="store_true", help="with --assess, try other attacks on the survivors")
    args = parser.parse_args(arguments)
    if args.doubt and not args.assess:
        parser.error("--doubt needs --assess")
    for name in args.recipes:
        recipe = RECIPES[name] if args.epochs is None else replace(RECIPES[name], epochs=args.epochs)
        network, record = make(name, recipe, args.images, args.out)
        write_record(args.out, name, record)
        if args.assess:
            kept = assess(network, recipe, args.assess, args.doubt, args.out / f"{name}.shards")
            write_outcomes(args.out, name, kept)
            print(kept.mean().map("{:.1%}".format).to_string())


if __name__ == "__main__":
    main()

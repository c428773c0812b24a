"""Fine-tune ResNet-32 against a threat. A run that is killed resumes from its last epoch."""

import argparse
from pathlib import Path

from art_ext.storage import as_path
from report.training.assess import assess
from report.training.recipes import DEFAULT_RECIPES, RECIPES
from report.training.runs import IMAGES, make, write_outcomes, write_records


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m report.training", description=__doc__)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(DEFAULT_RECIPES))
    parser.add_argument("--images", type=int, default=IMAGES, help="training images; 50000 is the whole set")
    parser.add_argument("--epochs", type=int, help="of the recipe and of its warm-up, in place of their own")
    parser.add_argument("--out", type=as_path, default=Path("out/networks"))
    parser.add_argument("--assess", type=int, default=0, metavar="N", help="then attack N test images from 5000 on")
    parser.add_argument("--doubt", action="store_true", help="with --assess, try other attacks on the survivors")
    args = parser.parse_args(arguments)
    if args.doubt and not args.assess:
        parser.error("--doubt needs --assess")
    for name in args.recipes:
        network, records = make(name, args.images, args.out, args.epochs)
        write_records(args.out, records)
        if args.assess:
            kept = assess(network, RECIPES[name], args.assess, args.doubt, args.out / f"{name}.shards")
            write_outcomes(args.out, name, kept)
            print(kept.mean().map("{:.1%}".format).to_string())


if __name__ == "__main__":
    main()

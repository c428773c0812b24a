"""`optimizer="paper"` beside the paper's own library, per image, for the report's page on deviations."""

import argparse
from pathlib import Path

import pandas as pd

from art_ext import metrics
from art_ext.attacks import PAPER_ATTACKS
from art_ext.data import load_cifar10
from art_ext.models import cifar10_classifier, describe_device
from benchmarks import peers
from benchmarks.measure import measure

THREATS = {"δ": "delta", "StAdv": "stadv", "δ+StAdv": "delta+stadv"}
FIRST_IMAGE = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=50)
    parser.add_argument("--out", type=Path, default=Path("out/paper_library.csv"))
    args = parser.parse_args()
    x, y = (values[FIRST_IMAGE:] for values in load_cifar10(count=FIRST_IMAGE + args.images))
    tables = []
    for network in ("normal", "stadv_delta"):
        classifier = cifar10_classifier(network)
        print(f"{network} on {describe_device(classifier.device)}", flush=True)
        for threat, name in THREATS.items():
            ours = PAPER_ATTACKS[threat](classifier, optimizer="paper", verbose=False).generate
            for implementation, attack in (("art_ext", ours), ("mister_ed", peers.paper_library(classifier, name))):
                run = measure(classifier, attack, x, y)
                x_adv = run.x_adv.clip(0, 1)
                columns = {"network": network, "threat": threat, "implementation": implementation}
                outcomes = {"clean_correct": run.survived | run.broken, "success": ~run.survived}
                distances = {"dissimilarity": 1 - metrics.ssim(x, x_adv), "l2": metrics.l2(x, x_adv)}
                images = range(FIRST_IMAGE, FIRST_IMAGE + len(x))
                tables.append(pd.DataFrame({**columns, "image": images, **outcomes, **distances}))
    table = pd.concat(tables)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(args.out, index=False, float_format="%.6g")
    broken = table[table.clean_correct & table.success].groupby(["network", "threat", "implementation"])
    print(broken.agg(broken=("image", "size"), dissimilarity=("dissimilarity", "median"), l2=("l2", "median")))


if __name__ == "__main__":
    main()

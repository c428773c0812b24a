"""Networks with attention and GELU, at a budget that leaves survivors, beside targeted APGD."""

import argparse
import warnings
from typing import Any

import numpy as np

from art_ext import DeltaAttack
from art_ext.data import sample_images
from art_ext.models import hub_classifier
from benchmarks import peers
from benchmarks.measure import measure, show

MODELS = ("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", "timm/convnext_atto.d2_in1k")
EPS = 0.06 / 255


def compare(name: str, count: int, targets: int) -> dict[str, Any]:
    classifier, (x, y) = hub_classifier(name), (values[:count] for values in sample_images("imagenet"))
    # So small a change cannot hold in an 8-bit file, and APGD does not try.
    attacks = (
        DeltaAttack(classifier, EPS, savable=False, verbose=False).generate,
        peers.apgd_t(classifier, EPS, targets),
    )
    runs = [measure(classifier, attack, x, y) for attack in attacks]
    return {
        "Model": name,
        "Right": np.sum(runs[0].survived | runs[0].broken),
        "Survivors": " / ".join(str(run.survived.sum()) for run in runs),
        "Only APGD-T breaks": np.sum(runs[0].survived & runs[1].broken),
        "Passes": " / ".join(f"{(run.usage.forward + run.usage.backward) / count:.0f}" for run in runs),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--targets", type=int, default=9, help="how many classes APGD-T tries")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    show("Ours / APGD-T", [compare(name, args.images, args.targets) for name in MODELS])


if __name__ == "__main__":
    main()

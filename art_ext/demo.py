"""Attack sample ImageNet photographs under the paper's six threats, print a table and save a gallery."""

import argparse
from collections.abc import Sequence

import numpy as np

from art_ext.attacks import PAPER_ATTACKS
from art_ext.data import imagenet_classes, sample_images
from art_ext.estimator import predict_labels
from art_ext.evaluation import evaluate
from art_ext.models import describe_device, imagenet_classifier
from art_ext.plots import evaluation_gallery
from art_ext.storage import as_path


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m art_ext.demo", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="an ImageNet network for 224 px")
    parser.add_argument("--images", type=int, default=6, help="how many correctly classified photographs")
    parser.add_argument("--out", type=as_path, default="out", help="the folder for demo.png")
    options = parser.parse_args(arguments)
    if options.images < 1:
        parser.error("--images must be at least 1")
    options.out.mkdir(parents=True, exist_ok=True)

    classifier = imagenet_classifier(options.model)
    print(f"Device: {describe_device(classifier.device)}")
    x, y = sample_images("imagenet")
    chosen = np.flatnonzero(predict_labels(classifier, x) == y)[: options.images]
    print(f"Attacking {len(chosen)} of the sample photographs that {options.model} gets right", flush=True)

    attacks = {name: attack(classifier) for name, attack in PAPER_ATTACKS.items()}
    evaluation = evaluate(classifier, x[chosen], y[chosen], attacks, metrics=["ssim"], keep=len(chosen))
    print(f"\n{evaluation.summary()}\n\nBrackets hold 95% intervals. Distortion is over the broken images.")

    path = options.out / "demo.png"
    inches = 1 + 2 * len(chosen)
    figure = evaluation_gallery(evaluation, imagenet_classes(), width=inches, side_by_side=True)
    figure.savefig(path, dpi=240)
    print(f"Gallery: {path}")


if __name__ == "__main__":
    main()

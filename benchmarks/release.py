"""Today's attacks beside those of an earlier commit, which needs the git history."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from art_ext import Delta, Flow, PerceptualAttack, metrics
from art_ext.attacks import PAPER_ATTACKS
from art_ext.data import load_cifar10, sample_images
from art_ext.models import cifar10_classifier, imagenet_classifier

ROOT = Path(__file__).resolve().parents[1]
RELEASE, FIRST_IMAGE = "5a10ce2", 1000
THREATS = ("δ", "StAdv", "δ+StAdv", "affine", "δ+StAdv+affine")
LEAST_VISIBLE, RESNET = "least visible δ+StAdv", "timm/resnet50.a1_in1k"
ROWS = [
    *((network, threat, 500) for network in ("delta", "stadv_delta") for threat in THREATS),
    ("stadv_delta", LEAST_VISIBLE, 128),
    (RESNET, "δ", 20),
    (RESNET, "δ+StAdv", 20),
]


def time_row(network: str, threat: str, count: int, options: dict[str, Any]) -> dict[str, float]:
    """Runs under either commit, so it may use only what both have."""
    if network == RESNET:
        classifier, (x, y) = imagenet_classifier(network), sample_images("imagenet")
    else:
        classifier, (x, y) = cifar10_classifier(network), (values[FIRST_IMAGE:] for values in load_cifar10())
    attack: Any = PAPER_ATTACKS.get(threat, PAPER_ATTACKS["δ"])(classifier, verbose=False, **options)
    if threat == LEAST_VISIBLE:
        attack = PerceptualAttack(classifier, Delta(8 / 255) >> Flow(0.775), verbose=False, **options)
    attack.generate(x[-3:], y[-3:])
    x, y = x[:count], y[:count]
    started = time.perf_counter()
    x_adv = attack.generate(x, y)
    seconds = time.perf_counter() - started
    correct, still = (classifier.predict(images, 10).argmax(1) == y for images in (x, x_adv))
    visible = np.median(1 - metrics.ssim(x, x_adv)[correct & ~still])
    return {"seconds": seconds, "survivors": int((correct & still).sum()), "visible": float(visible)}


def time_side(source: Path, rows: list[tuple[str, str, int]], **options: str) -> list[dict[str, float]]:
    command = [sys.executable, "-P", __file__, "--worker", json.dumps([rows, options])]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(source)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=RELEASE)
    parser.add_argument("--rows", type=int, nargs="+", default=range(len(ROWS)), help="numbered from 0")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        rows, options = json.loads(args.worker)
        print(json.dumps([time_row(network, threat, count, options) for network, threat, count in rows]))
        return
    from art_ext.estimator.steering import has_bfloat16
    from benchmarks.measure import show

    rows = [ROWS[number] for number in args.rows]
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", args.commit, "art_ext"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        sides = [time_side(Path(folder), rows), time_side(ROOT, rows, precision="float32")]
    if has_bfloat16(cifar10_classifier("delta").device):
        sides.append(time_side(ROOT, rows))
    table = [
        {
            "Network": network,
            "Attack": threat,
            "Images": count,
            "Survivors": " / ".join(f"{run['survivors']}" for run in runs),
            "Seconds": " / ".join(f"{run['seconds']:.1f}" for run in runs),
            "Faster": " / ".join(f"{runs[0]['seconds'] / run['seconds']:.1f}x" for run in runs[1:]),
            "1 - SSIM": " / ".join(f"{run['visible']:.2g}" for run in runs),
        }
        for (network, threat, count), *runs in zip(rows, *sides, strict=True)
    ]
    show(f"{args.commit} / today in float32 / today in bfloat16, where the hardware has it", table)


if __name__ == "__main__":
    main()

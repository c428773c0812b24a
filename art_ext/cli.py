"""The ``art-ext`` command: a study from a folder of images to tables and plots."""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from operator import rshift
from pathlib import Path
from typing import Any, NoReturn

import matplotlib.pyplot as plt
import torch

from art_ext import plots
from art_ext.attacks import ComposedAttack, PerceptualAttack
from art_ext.data import ImageFolder, image_folder
from art_ext.estimator import check_estimator, default_batch_size
from art_ext.evaluation import Evaluation, SanityWarning, evaluate, write_records
from art_ext.evaluation.escaping import one_line
from art_ext.metrics.table import DEFAULT_METRICS, metric_columns
from art_ext.models import NASNET, describe_device, imagenet_classifier, torch_classifier
from art_ext.threats import Affine, Color, Delta, Flow, Threat

BATCHES_PER_SHARD = 4
"""Few enough that progress shows and an interruption loses little."""
IMAGENET_CLASSES = 1000
COLOR_FRACTIONS = ("saturation", "brightness", "contrast")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"art-ext: error: {message}\n")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings(action="ignore", category=SanityWarning):
            _evaluate(options)
    except KeyboardInterrupt:
        print("art-ext: interrupted. The same command resumes.", file=sys.stderr)
        return 130
    except Exception as error:
        if options.traceback:
            raise
        plain = isinstance(error, OSError | ValueError | TypeError | RuntimeError)
        cause = str(error) if plain else f"{type(error).__name__}: {error}"
        print(f"art-ext: error: {one_line(cause)}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="art-ext", description="Attacks that combine an addition, a flow and a pose.")
    about = "Attack a folder of images, and save records, tables and plots. Run again, it computes only what is new."
    add = parser.add_subparsers(required=True).add_parser("evaluate", help=about, description=about).add_argument
    add("--model", action="append", required=True, help="timm/<model> or module:function; repeat it for several")
    add("--images", type=Path, required=True, help="a folder with class subfolders, or with --labels")
    add("--out", type=Path, required=True, help="the study's folder")
    add("--labels", type=Path, help="a CSV file with the columns file and label")
    add("--classes", nargs="+", help="the model's class names in label order")
    add("--eps", type=number, default=0, help="the addition's bound, for pixels in [0, 1], such as 2/255")
    add("--norm", choices=("inf", "2"), default="inf", help="the norm in which --eps bounds the addition")
    add("--flow", type=number, default=0, help="the flow's bound in pixels")
    add("--spacing", type=int, default=1, help="pixels between the flow's free vectors; more is smoother")
    add("--degrees", type=number, default=0, help="the rotation's bound")
    add("--shift", type=number, default=0, help="the shift's bound in pixels")
    add("--hue", type=number, default=0, help="the bound on the turn of the hue, in degrees")
    for name in COLOR_FRACTIONS:
        add(f"--{name}", type=number, default=0, help=f"the bound on the change of {name}, as a fraction")
    for name, label in (("ssim", "1 - SSIM"), ("lpips", "LPIPS")):
        add(f"--{name}-budget", type=number, help=f"count only successes within this {label}")
    add("--metrics", nargs="+", default=DEFAULT_METRICS, help=f"default: {' '.join(DEFAULT_METRICS)}")
    add("--size", type=int, help="the images' side; by default the model's")
    add("--mean", type=number, nargs="+", default=0, help="with --std, normalises for a bare torch module")
    add("--std", type=number, nargs="+", default=1)
    add("--max-iter", type=int, help="the most gradient steps per image")
    add("--batch-size", type=int, help="the most images in one pass")
    add("--traceback", action="store_true", help="show an error in full")
    return parser


def number(text: str) -> float:
    try:
        return float(Fraction(text))
    except ZeroDivisionError:
        raise ValueError(text) from None


def _evaluate(options: argparse.Namespace) -> None:
    name, threat = _threat(options)
    metrics = metric_columns(",".join(options.metrics).split(","))
    if not options.images.is_dir():
        raise FileNotFoundError(f"--images {options.images} is not a folder.")
    if options.out.resolve().is_relative_to(options.images.resolve()):
        raise ValueError(f"--out {options.out} lies in --images, where its plots would pass for images. Move it.")
    models = {model: _classifier(model, options) for model in options.model}
    first = next(iter(models.values()))
    if options.size is None and len(shapes := {tuple(model.input_shape) for model in models.values()}) > 1:
        raise ValueError(f"The models take different shapes, {sorted(shapes)}. Choose one with --size.")
    classes = options.classes or ("imagenet" if first.nb_classes == IMAGENET_CLASSES else None)
    channels, *size = first.input_shape
    images = image_folder(
        options.images, options.size or tuple(size), options.labels, classes=classes, grey=channels == 1
    )
    settings = {"max_iter": options.max_iter, "batch_size": options.batch_size}
    kind: Any = ComposedAttack
    if budgets := _distortion_budgets(options):
        kind, settings = PerceptualAttack, settings | {"metric": list(budgets), "budget": budgets}
    batch_size = options.batch_size or default_batch_size(first.device, (channels, *(images.size or size)))
    print(f"{len(images)} images, {name}, on {describe_device(first.device)}", flush=True)
    evaluation = evaluate(
        models,
        images,
        attacks=lambda classifier: {name: kind(classifier, threat, **settings)},
        metrics=metrics,
        shard_size=BATCHES_PER_SHARD * batch_size,
        folder=options.out,
    )
    # The tables also have the models and attacks of earlier commands, on the images of this one.
    study = Evaluation.load(options.out)
    records = study.records[study.records["file"].isin(evaluation.records["file"])]
    _save(Evaluation(records, study.examples), images, metrics, options.out)
    for message in dict.fromkeys([*evaluation.warnings, *study.warnings]):
        print(f"art-ext: warning: {one_line(message)}", file=sys.stderr)


def _threat(options: argparse.Namespace) -> tuple[str, Threat]:
    """The attack's name, which tells its budgets, and its threat."""
    is_l2 = options.norm == "2"
    if options.eps >= 1 and not is_l2:
        raise ValueError(f"--eps is for pixels in [0, 1], such as 8/255, got {options.eps:g}.")
    sizes = {flag: getattr(options, flag) for flag in ("hue", *COLOR_FRACTIONS, "eps", "flow", "degrees", "shift")}
    for flag, size in sizes.items():
        if size < 0:
            raise ValueError(f"--{flag} is a budget, so it must be 0 or more, got {size:g}.")
    if options.spacing != 1 and not options.flow:
        raise ValueError("--spacing smooths a flow. Give its budget with --flow.")
    labels = {flag: f"{flag} {size:g}" for flag, size in sizes.items()}
    labels["eps"] = f"δ L2 {options.eps:g}" if is_l2 else f"δ {255 * options.eps:g}/255"
    labels["flow"] += f" every {options.spacing}" * (options.spacing != 1)
    labels["degrees"] = f"turn {options.degrees:g}"
    stages = [
        Color(options.hue, options.saturation, options.brightness, options.contrast),
        Delta(options.eps, float(options.norm)),
        Flow(options.flow, options.spacing),
        Affine(options.degrees, options.shift),
    ]
    if not any(sizes.values()):
        raise ValueError("Give a budget, such as --eps, --flow, --degrees, --shift or --hue.")
    limits = [f", {name} within {size:g}" for name, size in _distortion_budgets(options).items()]
    limits += [f", {options.max_iter} steps"] * bool(options.max_iter)
    name = " + ".join(labels[flag] for flag, size in sizes.items() if size) + "".join(limits)
    return name, reduce(rshift, [stage for stage in stages if not stage.is_off])


def _distortion_budgets(options: argparse.Namespace) -> dict[str, float]:
    given = {"ssim": options.ssim_budget, "lpips": options.lpips_budget}
    return {name: size for name, size in given.items() if size is not None}


def _classifier(name: str, options: argparse.Namespace) -> Any:
    if name.startswith("timm/") or name == NASNET:
        return imagenet_classifier(name)
    module, _, function = name.rpartition(":")
    if not module:
        raise ValueError(f"--model must be timm/<model> or module:function, got {name!r}.")
    sys.path.insert(0, os.getcwd())
    model = getattr(importlib.import_module(module.removesuffix(".py")), function)()
    if isinstance(model, torch.nn.Module):
        side = options.size
        shape = (3, side, side) if side else image_folder(options.images, labels=options.labels)[0][0].shape
        return torch_classifier(model, shape, options.mean, options.std)
    check_estimator(model)
    return model


def _save(study: Evaluation, images: ImageFolder, metrics: list[str], folder: Path) -> None:
    write_records(study.records, folder / "records.csv")
    summary = study.summary()
    print(f"\n{summary}\n\nBrackets hold 95% intervals. Distortion is over the broken images.", flush=True)
    summary.to_csv(folder / "summary.csv")
    summary.to_markdown(folder / "summary.md")
    summary.to_latex(folder / "summary.tex")
    summary.to_latex(folder / "accuracy.tex", columns=["clean_accuracy", "robust_accuracy"], grid=True)
    figures = {
        "accuracy.pdf": plots.accuracy_curve(study.records, metrics[0]),
        "distortion.pdf": plots.distortion(study.records, metrics[0]),
    }
    for stale in folder.glob("gallery*.png"):
        stale.unlink()
    models = study.records["model"].unique()
    for index, model in enumerate(models, 1):
        try:
            gallery = plots.evaluation_gallery(study, images.classes, model=model)
        except plots.NothingToShowError as error:
            print(f"art-ext: no gallery for {model}: {error}", file=sys.stderr)
        else:
            figures["gallery.png" if index == 1 else f"gallery-{index}.png"] = gallery
    for name, figure in figures.items():
        figure.savefig(folder / name, dpi=240)
        plt.close(figure)
    print(f"Records, tables and plots: {folder}")


if __name__ == "__main__":
    sys.exit(main())

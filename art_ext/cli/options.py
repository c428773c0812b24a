"""The command's options, and the threat that they describe."""

import argparse
from fractions import Fraction
from functools import reduce
from operator import rshift
from typing import NoReturn

from art_ext.metrics.table import DEFAULT_METRICS
from art_ext.storage import as_path
from art_ext.threats import Affine, Color, Delta, Flow, Threat

COLOR_FRACTIONS = ("saturation", "brightness", "contrast")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"art-ext: error: {message}\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="art-ext", description="Attacks that combine an addition, a flow and a pose.")
    about = "Attack a folder of images, and save records, tables and plots. Run again, it computes only what is new."
    add = parser.add_subparsers(required=True).add_parser("evaluate", help=about, description=about).add_argument
    add(
        "--model",
        action="append",
        required=True,
        help="a timm or Hugging Face name, a folder, or module:function; repeatable",
    )
    add("--images", type=as_path, required=True, help="a folder with class subfolders, or with --labels")
    add("--out", type=as_path, required=True, help="the study's folder")
    add("--labels", type=as_path, help="a table or list of files and labels")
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
    add(
        "--metrics",
        nargs="+",
        default=DEFAULT_METRICS,
        help=f"the first is minimised; default: {' '.join(DEFAULT_METRICS)}",
    )
    add("--loose", action="store_true", help="stop at the first success: quicker, but it overstates distortion")
    add("--size", type=int, help="the images' side; by default the model's")
    add("--mean", type=number, nargs="+", help="with --std, normalises for a bare torch module")
    add("--std", type=number, nargs="+")
    add("--bits", type=int, help="how many bits are in use in 16-bit files, such as 12")
    add("--max-iter", type=int, help="the most gradient steps per image")
    add("--batch-size", type=int, help="the most images in one pass")
    add("--trust-labels", action="store_true", help="go on where the labels seem to follow another numbering")
    add("--traceback", action="store_true", help="show an error in full")
    return parser


def number(text: str) -> float:
    try:
        return float(Fraction(text))
    except ZeroDivisionError:
        raise ValueError(text) from None


def threat_of(options: argparse.Namespace) -> tuple[str, Threat]:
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
    limits = [f", {name} within {size:g}" for name, size in distortion_budgets(options).items()]
    limits += [f", {options.max_iter} steps"] * bool(options.max_iter)
    limits += [", loose"] * (options.loose and not distortion_budgets(options))
    name = " + ".join(labels[flag] for flag, size in sizes.items() if size) + "".join(limits)
    return name, reduce(rshift, [stage for stage in stages if not stage.is_off])


def distortion_budgets(options: argparse.Namespace) -> dict[str, float]:
    given = {"ssim": options.ssim_budget, "lpips": options.lpips_budget}
    return {name: size for name, size in given.items() if size is not None}


def minimised_for(column: str) -> str:
    """The metric to minimise where tables and plots show this one."""
    if column.startswith("lpips"):
        return "lpips"
    return {"l2": "l2", "linf": "l2", "psnr": "l2", "cvvdp": "cvvdp", "flip": "cvvdp"}.get(column, "ssim")

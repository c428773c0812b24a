"""The command's options."""

import argparse
from fractions import Fraction
from typing import NoReturn

from art_ext.storage import as_path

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
        help="a timm or Hugging Face name, a folder, or module:function, perhaps after a short name and =; repeatable",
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
        help="the first is minimised; by default ssim, lpips, l2, linf and psnr",
    )
    add(
        "--attack",
        nargs="+",
        choices=("visible", "search", "budget"),
        default=["visible"],
        help="the least visible success (default), the first that the search finds, or the least budget",
    )
    add("--parts", action="store_true", help="also attack with each stage alone")
    add("--keep-all", action="store_true", help="store every attacked image, so that metrics can be added later")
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

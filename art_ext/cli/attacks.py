"""The attacks that the command's options describe."""

import argparse
from collections.abc import Callable
from functools import partial, reduce
from operator import rshift
from typing import Any

from art_ext.attacks import ComposedAttack, MinimalAttack, PerceptualAttack
from art_ext.cli.options import COLOR_FRACTIONS
from art_ext.threats import Affine, Color, Delta, Flow, Stage, Threat

NEAREST_MINIMISABLE = {"l2": "l2", "linf": "l2", "psnr": "l2", "cvvdp": "cvvdp", "flip": "cvvdp"}


def attacks_of(options: argparse.Namespace, shown: str) -> dict[str, Callable[[Any], Any]]:
    """Functions of a classifier, under names that tell their budgets.

    :param shown: The metric that the plots show.
    """
    given = {"ssim": options.ssim_budget, "lpips": options.lpips_budget}
    budgets: Any = {name: size for name, size in given.items() if size is not None}
    metric: Any = list(budgets) or ("lpips" if shown.startswith("lpips") else NEAREST_MINIMISABLE.get(shown, "ssim"))
    within = "".join(f", {name} within {size:g}" for name, size in budgets.items())
    if budgets and "visible" not in options.attack:
        raise ValueError("A budget of distortion needs --attack visible.")
    kinds: dict[str, tuple[str, Any]] = {
        "visible": (within, partial(PerceptualAttack, metric=metric, budget=budgets or None)),
        "search": (", search", ComposedAttack),
        "budget": (", least budget", MinimalAttack),
    }
    steps = f", {options.max_iter} steps" * bool(options.max_iter)
    settings = {"max_iter": options.max_iter, "batch_size": options.batch_size}
    return {
        name + kinds[kind][0] + steps: partial(kinds[kind][1], threat=threat, **settings)
        for kind in options.attack
        for name, threat in _threats_of(options).items()
    }


def _threats_of(options: argparse.Namespace) -> dict[str, Threat]:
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
    stages: dict[tuple[str, ...], Stage] = {
        ("hue", *COLOR_FRACTIONS): Color(options.hue, options.saturation, options.brightness, options.contrast),
        ("eps",): Delta(options.eps, float(options.norm)),
        ("flow",): Flow(options.flow, options.spacing),
        ("degrees", "shift"): Affine(options.degrees, options.shift),
    }
    if not any(sizes.values()):
        raise ValueError("Give a budget, such as --eps, --flow, --degrees, --shift or --hue.")
    parts: dict[str, Threat] = {
        " + ".join(labels[flag] for flag in flags if sizes[flag]): stage
        for flags, stage in stages.items()
        if not stage.is_off
    }
    return (parts if options.parts else {}) | {" + ".join(parts): reduce(rshift, parts.values())}

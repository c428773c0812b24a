"""Signs that an evaluation overstates robustness, after Carlini et al. 2019 (arXiv:1902.06705)."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from art_ext.evaluation.adapters import is_targeted, threat_of
from art_ext.evaluation.records import outcomes
from art_ext.image_format import ImageFormat
from art_ext.threats import Affine, Delta, Flow, Stage, Threat

OUTPUT_FAULTS = {
    "nan": "NaN or infinite pixels for {} images, which count as failed attacks. Check the model's "
    "gradients and lower the attack's step size",
    "clipped": "pixels outside the range for {} images, which were clipped before they were judged. Give "
    "the attack's estimator the right clip_values",
}


class SanityWarning(UserWarning):
    """An evaluation's figures should be doubted."""


def findings(records: pd.DataFrame, parts: list[tuple[str, str]]) -> Iterator[str]:
    """A message with a remedy for each check that fails. ``parts`` comes from ``nested_attacks``."""
    results = outcomes(records)
    if not results["repeatable"].all():
        yield (
            "The classifier's predictions change between calls, so a success may be luck and a failure "
            "proves little. Switch the randomness off, or attack its average with an EoT preprocessing "
            "step and repeat the evaluation with several seeds."
        )
    if not results["correct"].any():
        yield "The classifier gets every clean image wrong. Check the labels and the preprocessing."
    broken = results.pivot(index="image", columns="attack", values="broken")
    for whole in dict.fromkeys(whole for _, whole in parts):
        missed = {part: (broken[part] & ~broken[whole]).sum() for part, other in parts if other == whole}
        if winners := [f"{part!r} breaks {count}" for part, count in missed.items() if count]:
            yield (
                f"{whole!r} is weaker than a part of its threat: of the images that resist it, "
                f"{' and '.join(winners)}. Raise its max_iter, and report the worst case over all attacks."
            )
    for name, own in results[results["output"] != "skipped"].groupby("attack", sort=False):
        by_noise, by_attack = own["noise_success"].sum(), own["broken"].sum()
        # An attack that leaves no survivor cannot overstate robustness.
        if by_noise >= max(1, by_attack) and by_attack < len(own):
            yield (
                f"Random noise does as well as {name!r}: it breaks {by_noise} of {len(own)} images and the "
                f"attack {by_attack}. The gradients may be masked or the attack too short: raise max_iter, "
                "and try BPDA or a black-box attack."
            )
        if (own["output"] == "unchanged").all():
            yield (
                f"{name!r} returned every image unchanged. If its budget is not zero, look for masked "
                "gradients, and try BPDA or a black-box attack."
            )
        for fault, message in OUTPUT_FAULTS.items():
            if count := (own["output"] == fault).sum():
                yield f"{name!r} returned {message.format(count)}."


def nested_attacks(attacks: Mapping[str, Any], x: np.ndarray) -> list[tuple[str, str]]:
    """The pairs (part, whole) where the second attack may do all that the first may, and more."""
    threats = {name: threat for name, attack in attacks.items() if (threat := threat_of(attack, x))}
    goals = {name: (is_targeted(attack), getattr(attack, "levels", None)) for name, attack in attacks.items()}
    return [
        (part, whole)
        for part, whole in itertools.permutations(threats, 2)
        if goals[part] == goals[whole]
        and _contains(threats[whole], threats[part])
        and not _contains(threats[part], threats[whole])
    ]


def random_noise(
    threat: Threat | None, x: np.ndarray, x_adv: np.ndarray, layout: ImageFormat, bounds: np.ndarray | None
) -> np.ndarray:
    """``x`` at a random corner of the threat's budget or, lacking one, plus the attack's change with random signs."""
    if threat is None:
        noisy = np.where(torch.rand(x.shape, device="cpu").numpy() < 0.5, x_adv, 2.0 * x - x_adv)
        return noisy if bounds is None else noisy.clip(*bounds)
    cpu = torch.device("cpu")
    params = []
    for stage in threat.stages:
        heads = torch.rand(len(x), *stage.shape(layout.image_shape), device=cpu).numpy() < 0.5
        params.append(torch.from_numpy(np.where(heads, *stage.bounds())).float())
    return layout.unload(
        threat.render(
            layout.load(x, cpu), params, ImageFormat.of(layout.shape, layout.channels_first, bounds).pixel_range(cpu)
        )
    )


def _contains(whole: Threat, part: Threat) -> bool:
    # One iterator for all of the part's stages, as they must occur in the same order.
    remaining = iter(whole.stages)
    return all(any(_covers(outer, inner) for outer in remaining) for inner in part.stages if not inner.is_off)


def _covers(outer: Stage, inner: Stage) -> bool:
    if type(outer) is not type(inner) or type(outer) not in (Delta, Flow, Affine):
        return outer == inner
    return bool(np.all(np.asarray(inner.bounds()[1]) <= np.asarray(outer.bounds()[1]) * (1 + 1e-6)))

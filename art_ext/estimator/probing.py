"""What a few probes show of a model: how it can be called, and which faster forms of it can be trusted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from art_ext.estimator.lending import out_of_memory
from art_ext.estimator.network import Network, Rewrite
from art_ext.estimator.replay import Replays
from art_ext.estimator.steering import WORTHWHILE, Steering, Survey, bfloat16_pays
from art_ext.estimator.surrogates import Jumps, Unmasking

Precision = Literal["auto", "float32", "bfloat16"]
"""The last is "auto" on any hardware and for any size of model."""
T = TypeVar("T")
BFLOAT16_LIMIT, LEAST_COSINE = 0.05, 0.5
"""How closely the logits and the gradient in bfloat16 must agree with the model's own on a probe."""


@dataclass(frozen=True)
class Traits:
    """:param channels_last: It takes that memory format, which is much faster but breaks `.view`.
    :param noisy: It answers differently each time.
    :param reentrant: It has reentrant checkpointing, which refuses a backward pass that names its inputs.
    :param unmasks: It gives no gradient unless one is passed through its rounding or `no_grad`.
    :param jumps: It rounds, thresholds or ranks its values, so that gradients miss part of a change.
    """

    channels_last: bool
    noisy: bool
    reentrant: bool
    unmasks: bool
    jumps: bool


@dataclass(frozen=True, eq=False)
class Shortcuts:
    """What is dear to find, and so is kept with the estimator for as long as all in its `key` stays the same.

    :param cost: Multiplications for one image.
    :param memory: Bytes of activations for one image.
    """

    key: tuple[object, ...]
    cost: float
    memory: int
    steering: Steering | None
    replays: Replays

    def __reduce__(self) -> Any:
        """A copy of the estimator gets none."""
        return type(None), ()


def traits_of(network: Network) -> Traits:
    """For most models this takes one gradient, which every call repeats, since any Python may have changed."""
    twins, jumps = network.twins, Jumps()
    network.check_batch_norms()
    channels_last = len(network.image_format.shape) == 3 and network.image_format.channels_first
    traits = Traits(channels_last, network.averages_noise, reentrant=False, unmasks=False, jumps=False)
    expected, found = network.sample_logits[:1], attempt(probe, network, traits, twins, lambda: jumps)
    if found is None or not network.agree(expected, found[0]):
        traits = replace(traits, channels_last=False, noisy=network.noisy)
        if (found := attempt(probe, network, traits, twins, lambda: jumps)) is None:
            traits = replace(traits, reentrant=True)
            found = probe(network, traits, twins)
        network.check_images_are_apart()
    unmasked = None if _is_alive(found[1]) else attempt(probe, network, traits, twins, Unmasking)
    unmasks = unmasked is not None and (traits.noisy or network.agree(found[0], unmasked[0])) and _is_alive(unmasked[1])
    return replace(traits, unmasks=unmasks, jumps=jumps.seen)


def shortcuts_of(network: Network, traits: Traits, precision: Precision) -> Shortcuts:
    module, estimator = network.module, network.estimator
    tensors = [(id(values), values.data_ptr()) for values in (*module.parameters(), *module.buffers())]
    kinds = [type(part) for part in module.modules()]
    key = (
        traits,
        precision,
        network.image_format.shape,
        network.rounding,
        kinds,
        tensors,
        network.checksum(buffers=True),
    )
    kept: Shortcuts | None = getattr(estimator, "_art_ext_shortcuts", None)
    if kept is None or kept.key != key or not _still_steers(network, kept.steering):
        survey = Survey()
        with torch.no_grad():
            network.logits(network.sample[:1], False, lambda: survey)
        plain = not traits.noisy and not traits.unmasks and network.weight_type == torch.float32
        steering = _fastest_steering(network, traits, survey, precision) if plain else None
        kept = estimator._art_ext_shortcuts = Shortcuts(
            key, survey.cost, survey.memory, steering, Replays(network.device)
        )
    return kept


def probe(
    network: Network, traits: Traits, images: Tensor, *rewrites: Rewrite, steering: Steering | None = None
) -> tuple[Tensor, Tensor]:
    """The logits, and the gradient of the gap between the highest two."""
    channels_last = steering.channels_last if steering else traits.channels_last and network.device.type == "cpu"
    rewrites = (*([steering.applied] if steering else []), *rewrites)

    def logits(x: Tensor) -> Tensor:
        return network.logits(x, channels_last, *rewrites)

    return network.differentiate(logits, images, lambda scores: scores.topk(2).values.diff(), traits.reentrant)


def attempt(function: Callable[..., T], *args: object, **options: object) -> T | None:
    """The result, or None if the model does not accept being called that way."""
    try:
        return function(*args, **options)
    except Exception as error:
        if out_of_memory(error):
            raise
        return None


def _fastest_steering(network: Network, traits: Traits, survey: Survey, precision: Precision) -> Steering | None:
    """The fastest rewrite that agrees with the model on a fixed image, so that the caller's play no part."""
    if survey.cost < WORTHWHILE and precision != "bfloat16":
        return None
    bfloat16 = precision == "bfloat16" or (precision == "auto" and bfloat16_pays(network.device, survey.cost))
    image = _test_card(network)
    logits, slope = probe(network, traits, image)
    for low, fold, channels_last in ((1, 1, 1), (1, 0, 1), (1, 1, 0), (1, 0, 0), (0, 1, 1), (0, 1, 0)):
        if (low and not bfloat16) or (fold and not low and not survey.folds()) or channels_last > traits.channels_last:
            continue
        steering = Steering(survey, bool(low), bool(fold), bool(channels_last), network.device)
        if (found := attempt(probe, network, traits, image, steering=steering)) is not None:
            aligned = cosine_similarity(slope.flatten().double(), found[1].flatten().double(), 0, 1e-300) > LEAST_COSINE
            if aligned and network.agree(logits, found[0], BFLOAT16_LIMIT * low):
                return steering
    return None


@torch.no_grad()
def _still_steers(network: Network, steering: Steering | None) -> bool:
    if steering is None:
        return True
    logits = attempt(network.logits, network.sample, steering.channels_last, steering.applied)
    return logits is not None and network.agree(network.sample_logits, logits, BFLOAT16_LIMIT * steering.bfloat16)


def _is_alive(slope: Tensor) -> bool:
    return bool(slope.nan_to_num(0.0, 0.0, 0.0).any())


def _test_card(network: Network) -> Tensor:
    """One fixed image, smooth as photographs are, that spans the pixel range."""
    channels, *sides = network.image_format.image_shape
    coarse = torch.rand(1, channels, 8, 8, generator=torch.Generator("cpu").manual_seed(0), device="cpu")
    image = nn.functional.interpolate(coarse, sides, mode="bilinear").to(network.device)
    pixel_range = network.image_format.pixel_range(network.device)
    return image if pixel_range.low is None else torch.lerp(*pixel_range.limits(image), image)

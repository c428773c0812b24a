"""The model as the engine sees it. A few probes, made once, decide how it is best called."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from art_ext.engine.graphs import Graphs, has_hooks
from art_ext.estimator.lending import out_of_memory, setting
from art_ext.estimator.network import Network, Rewrite, check_numbers
from art_ext.estimator.steering import WORTHWHILE, Steering, Survey, bfloat16_pays
from art_ext.estimator.surrogates import Jumps, Softening, Tempering, Unmasking
from art_ext.steppers.base import Mode

Loss = Callable[[Tensor], Tensor]
Precision = Literal["auto", "float32", "bfloat16"]
T = TypeVar("T")
BFLOAT16_ERROR = 2**-9
"""A typical error in a margin, as a share of the spread of the logits."""
BFLOAT16_LIMIT, LEAST_COSINE = 0.05, 0.5
"""How closely the logits and the gradient in bfloat16 must agree with the model's own on a probe."""


class Model:
    """Scores and gradients of a network. Use it inside `borrowed`.

    :param batch_size: The most images in any pass.
    :param precision: "bfloat16" is "auto" on any hardware and for any size of model.
    :param on_pass: Called before each pass.
    """

    def __init__(
        self, network: Network, batch_size: int, precision: Precision, on_pass: Callable[[], object] = lambda: None
    ) -> None:
        self.network, self.device, self.batch_size, self._on_pass = network, network.device, batch_size, on_pass
        self.channels_last, self._reentrant, self.unmasks, self.jumps = False, False, False, False
        self.steering: Steering | None = None
        self._recurrent = [module for module in network.module.modules() if isinstance(module, nn.RNNBase)]
        self._choose_calls()
        if not self.noisy and not self.unmasks and network.weight_type == torch.float32:
            self._choose_steering(precision)
        self.graphs: Graphs | None = None
        plain = not (self.noisy or self._reentrant or self._recurrent or has_hooks(network.module))
        if self.device.type == "cuda" and plain:
            self.graphs = Graphs(network.module, network.rounding + 4 * self.steering_error)

    @property
    def steering_error(self) -> float:
        return BFLOAT16_ERROR if self.steering is not None and self.steering.bfloat16 else 0.0

    @property
    def is_predict(self) -> bool:
        """Whether the estimator's `predict` is sure to agree with the mode "own"."""
        return self.network.is_predict and not self.noisy

    def refresh(self, batch_size: int) -> None:
        """Follow the weights, which training has changed, and the size of its next batch."""
        self.batch_size = batch_size
        if self.steering is not None:
            self.steering.refresh()
        if self.graphs is not None:
            self.graphs.refresh()

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The labels that the estimator's `predict` gives images in the caller's layout."""
        if not self.is_predict or len(x) == 0:
            return self.network.predict_labels(x, self.batch_size)
        scores = self.scores(self.network.image_format.load(x, self.device), "own").cpu().numpy()
        check_numbers(scores)
        return scores.argmax(1)

    def scores(self, images: Tensor, mode: Mode) -> Tensor:
        with torch.no_grad():
            return torch.cat([self._logits(part, mode) for part in images.split(self.batch_size)])

    def gradient(self, images: Tensor, loss: Loss, mode: Mode, softness: Tensor | None = None) -> tuple[Tensor, Tensor]:
        rewrites: list[Rewrite] = [partial(Softening, softness)] if softness is not None and self._softens else []
        # The last sees each operation first, and this one must switch gradients back on for the others.
        rewrites += [Unmasking] * self.unmasks
        if not self.network.outputs.votes:
            return self._differentiate(images, loss, mode, *rewrites)
        tempering = partial(Tempering, self.network.estimator.nb_classes)
        return self.scores(images, mode), self._differentiate(images, loss, mode, *rewrites, tempering)[1]

    def _logits(self, images: Tensor, mode: Mode, *rewrites: Rewrite) -> Tensor:
        self._on_pass()
        steers = mode != "own" and self.steering is not None

        @contextmanager
        def rewrite() -> Iterator[None]:
            with ExitStack() as stack:
                if steers and self.steering is not None:
                    stack.enter_context(self.steering.applied(self.device))
                for each in rewrites:
                    stack.enter_context(each())
                yield

        return self.network.logits(images, self.channels_last and (steers or self.device.type == "cpu"), rewrite)

    def _differentiate(self, images: Tensor, loss: Loss, mode: Mode, *rewrites: Rewrite) -> tuple[Tensor, Tensor]:
        images = images.detach().requires_grad_()
        weights = self.network.module.parameters() if self._reentrant else ()
        # cuDNN differentiates a recurrent layer only in training mode, which without dropout is the same function.
        with (
            setting(self._recurrent, "training", True),
            setting(self._recurrent, "dropout", 0.0),
            setting(weights, "requires_grad", False),
        ):
            logits = self._logits(images, mode, *rewrites)
            if logits.requires_grad:
                loss(logits).sum().backward(inputs=None if self._reentrant else [images])
        return logits.detach(), torch.zeros_like(images) if images.grad is None else images.grad

    def _probe(self, images: Tensor, mode: Mode, *rewrites: Rewrite) -> tuple[Tensor, Tensor]:
        return self._differentiate(images, lambda logits: logits.topk(2).values.diff(), mode, *rewrites)

    def _choose_calls(self) -> None:
        """Find whether the model takes channels-last, is random, mixes a batch, is reentrant or hides its gradient."""
        network = self.network
        twins, expected = network.twins, network.sample_logits[:1]
        network.check_batch_norms()
        # That format makes convolutions much faster, but breaks models that call `.view`.
        self.channels_last = len(network.image_format.shape) == 3 and network.image_format.channels_first
        jumps = Jumps()
        probe = _attempt(self._probe, twins, "own", lambda: jumps)
        self.noisy = network.averages_noise
        if probe is None or not network.agree(expected, probe[0]):
            self.channels_last, self.noisy = False, network.noisy
            if (probe := _attempt(self._probe, twins, "own", lambda: jumps)) is None:
                self._reentrant = True  # Reentrant checkpointing refuses a backward pass that names its inputs.
                probe = self._probe(twins, "own")
            network.check_images_are_apart()
        self.jumps = jumps.seen
        if not _is_alive(probe[1]):
            unmasked = _attempt(self._probe, twins, "own", Unmasking)
            same = unmasked is not None and (self.noisy or network.agree(probe[0], unmasked[0]))
            self.unmasks = same and unmasked is not None and _is_alive(unmasked[1])

    def _choose_steering(self, precision: Precision) -> None:
        """Take the fastest rewrite that agrees with the model on a fixed image, so that the caller's play no part."""
        network, survey = self.network, Survey()
        with torch.no_grad():
            network.logits(network.sample[:1], rewrite=lambda: survey)
        if survey.cost < WORTHWHILE and precision != "bfloat16":
            return
        bfloat16 = precision == "bfloat16" or (precision == "auto" and bfloat16_pays(self.device, survey.cost))
        image = _test_card(network)
        logits, slope = self._probe(image, "own")
        takes_channels_last = self.channels_last
        for low, fold, channels_last in ((1, 1, 1), (1, 0, 1), (1, 1, 0), (1, 0, 0), (0, 1, 1), (0, 1, 0)):
            if (
                (low and not bfloat16)
                or (fold and not low and not survey.folds())
                or channels_last > takes_channels_last
            ):
                continue
            self.steering, self.channels_last = (
                Steering(survey, bool(low), bool(fold), bool(channels_last)),
                bool(channels_last),
            )
            if (probe := _attempt(self._probe, image, "steer")) is not None:
                aligned = (
                    cosine_similarity(slope.flatten().double(), probe[1].flatten().double(), 0, 1e-300) > LEAST_COSINE
                )
                if aligned and network.agree(logits, probe[0], BFLOAT16_LIMIT * low):
                    return
        self.steering, self.channels_last = None, takes_channels_last

    @cached_property
    def _softens(self) -> bool:
        """Checkpointing, for one, refuses a forward pass that it cannot repeat."""
        image = self.network.sample[:1]
        return _attempt(self._probe, image, "smooth", partial(Softening, image.new_ones(1))) is not None


def _attempt(function: Callable[..., T], *args: object) -> T | None:
    """The result, or None if the model does not accept being called that way."""
    try:
        return function(*args)
    except Exception as error:
        if out_of_memory(error):
            raise
        return None


def _is_alive(slope: Tensor) -> bool:
    return bool(slope.nan_to_num(0.0, 0.0, 0.0).any())


def _test_card(network: Network) -> Tensor:
    """One fixed image, smooth as photographs are, that spans the pixel range."""
    channels, *sides = network.image_format.image_shape
    coarse = torch.rand(1, channels, 8, 8, generator=torch.Generator("cpu").manual_seed(0), device="cpu")
    image = nn.functional.interpolate(coarse, sides, mode="bilinear").to(network.device)
    pixel_range = network.image_format.pixel_range(network.device)
    return image if pixel_range.low is None else torch.lerp(*pixel_range.limits(image), image)

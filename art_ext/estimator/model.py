"""The model as the engine sees it: scores and gradients, in batches of a few sizes."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from art_ext.engine.calls import Mode
from art_ext.estimator.lending import default_batch_size, fitting_batch_size
from art_ext.estimator.network import Loss, Network, Rewrite, check_numbers
from art_ext.estimator.probing import Precision, attempt, probe, shortcuts_of, traits_of
from art_ext.estimator.replay import has_hooks
from art_ext.estimator.steering import WORTHWHILE
from art_ext.estimator.surrogates import Softening, Tempering, Unmasking

BFLOAT16_ERROR = 2**-9
"""A typical error in a margin, as a share of the spread of the logits."""


class Model:
    """Use it inside `borrowed`.

    :param batch_size: The most images in any pass. By default it follows the device, the model and the images.
    :param on_pass: Called before each pass.
    """

    def __init__(
        self,
        network: Network,
        batch_size: int | None,
        precision: Precision,
        on_pass: Callable[[], object] = lambda: None,
    ) -> None:
        self.network, self.device, self._on_pass = network, network.device, on_pass
        self.traits = traits = traits_of(network)
        self.shortcuts = shortcuts_of(network, traits, precision)
        self.steering, self.noisy, self.rounding = self.shortcuts.steering, traits.noisy, network.rounding
        self.steering_error = BFLOAT16_ERROR if self.steering is not None and self.steering.bfloat16 else 0.0
        shape = network.image_format.image_shape
        if batch_size is None and self.device.type == "cuda":
            batch_size = fitting_batch_size(torch.cuda.mem_get_info(self.device)[0], self.shortcuts.memory, shape)
        self.batch_size = batch_size or default_batch_size(self.device, shape)
        needs_python = traits.noisy or traits.reentrant or network.recurrent or has_hooks(network.module)
        self.replays = None if needs_python or self.shortcuts.replays.recorder is None else self.shortcuts.replays
        if self.replays is not None:
            self.replays.doubt(self.rounding + 4 * self.steering_error)

    @property
    def is_predict(self) -> bool:
        """Whether the estimator's `predict` is sure to agree with the mode "own"."""
        return self.network.is_predict and not self.noisy

    @property
    def steers_exactly(self) -> bool:
        """Whether a margin that steering has seen is as good as the model's own."""
        return not self.steering_error and self.replays is None

    def refresh(self, batch_size: int) -> None:
        """Follow the weights, which training has changed, and the size of its next batch."""
        self.batch_size = batch_size
        if self.steering is not None:
            self.steering.refresh()

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The labels that the estimator's `predict` gives images in the caller's layout."""
        if not self.is_predict or len(x) == 0:
            return self.network.predict_labels(x, self.batch_size)
        scores = self.scores(self.network.image_format.load(x, self.device), "own").cpu().numpy()
        check_numbers(scores)
        return scores.argmax(1)

    @torch.no_grad()
    def scores(self, images: Tensor, mode: Mode) -> Tensor:
        self._on_pass()
        return torch.cat(
            [self._logits(mode, (), self._padded(part))[: len(part)] for part in images.split(self.batch_size)]
        )

    def gradient(self, images: Tensor, loss: Loss, mode: Mode, softness: Tensor | None = None) -> tuple[Tensor, Tensor]:
        self._on_pass()
        count, votes = len(images), self.network.outputs.votes
        inputs = [self._padded(images)]
        if softness is not None and self._softens:
            # A recording has one shape, so there every image gets a softness.
            inputs.append(softness if self.replays is None else pad(softness, (0, len(inputs[0]) - len(softness))))
        # The last sees each operation first, and this one must switch gradients back on for the others.
        rewrites: tuple[Rewrite, ...] = (Unmasking,) * self.traits.unmasks
        rewrites += (partial(Tempering, self.network.estimator.nb_classes),) * votes
        function = partial(self._logits, mode, rewrites)

        def own_loss(logits: Tensor) -> Tensor:
            return loss(logits[:count])

        def plain() -> tuple[Tensor, Tensor]:
            return self.network.differentiate(
                lambda x: function(x, *inputs[1:]), inputs[0], own_loss, self.traits.reentrant
            )

        replays = self.replays if mode == "steer" else None
        logits, slope = plain() if replays is None else replays.gradient(function, inputs, own_loss, plain)
        return self.scores(images, mode) if votes else logits[:count], slope[:count]

    def _logits(
        self, mode: Mode, rewrites: tuple[Rewrite, ...], images: Tensor, softness: Tensor | None = None
    ) -> Tensor:
        rewrites = rewrites if softness is None else (partial(Softening, softness, len(images)), *rewrites)
        if mode == "steer" and self.steering is not None:
            return self.network.logits(images, self.steering.channels_last, self.steering.applied, *rewrites)
        return self.network.logits(images, self.traits.channels_last and self.device.type == "cpu", *rewrites)

    def _padded(self, rows: Tensor) -> Tensor:
        """Libraries prepare their kernels anew for every size of batch, and a recording fits only one."""
        most, count = self.batch_size, len(rows)
        if self.device.type == "cuda":
            sizes = [most // share for share in (1, 2, 4, 8, 16)]
        elif self.shortcuts.cost < WORTHWHILE:
            sizes = [int(most * share) for share in (1, 3 / 4, 1 / 2, 1 / 4, 1 / 8, 1 / 16)] + [2 if most >= 32 else 1]
        else:
            # Here an image costs about as much as new kernels do.
            grain = 2 ** max(count.bit_length() - 4, most >= 32)
            sizes = [most, grain * math.ceil(count / grain)]
        size = min((size for size in sizes if size >= count), default=count)
        return rows if size == count else torch.cat([rows, rows[:1].expand(size - count, *rows.shape[1:])])

    @cached_property
    def _softens(self) -> bool:
        """Checkpointing, for one, refuses a forward pass that it cannot repeat."""
        image = self.network.sample[:1]
        softening = partial(Softening, image.new_ones(1), 1)
        return attempt(probe, self.network, self.traits, image, softening, steering=self.steering) is not None

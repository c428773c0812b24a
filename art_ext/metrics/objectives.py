"""Metrics in the form that an attack minimises: on the device, in the estimator's units, and differentiable."""

import itertools
from collections.abc import Callable, Sequence
from typing import Literal, Protocol, get_args

import torch
from torch import Tensor

from art_ext.image_format import PixelRange
from art_ext.metrics.judges import EQUAL_JOD, jod
from art_ext.metrics.learned import Lpips
from art_ext.metrics.structural import PaddedSsim, ssim
from art_ext.threats.space import Rendering

Distance = Callable[[Tensor, Tensor], Tensor]
Minimisable = Literal["ssim", "lpips", "l2", "cvvdp"]
MINIMISABLE = get_args(Minimisable)
BORDER_WEIGHT = 0.4
"""At 1 the change crowds into the centre and at 0 into the border. Here CIFAR-10 has it spread by area."""
SHARPNESS = 4
"""The power of the mean that stands in for the largest of several shares of a budget."""


class _Form(Protocol):
    def reference(self, x: Tensor) -> list[Tensor]: ...

    def distances(self, reference: list[Tensor], x_adv: Tensor) -> tuple[Tensor, Tensor]:
        """The form to minimise, and the standard form."""

    def reported(self, x: Tensor, x_adv: Tensor) -> Tensor:
        """The standard form, computed as the tables compute it."""


class Objective:
    """One or more metrics, by name or as functions, as one `size` for each image.

    With `budgets`, the size is the largest share of a budget that is used. Without, it is the geometric mean
    of the metrics, so that halving any of them is worth the same.
    """

    def __init__(
        self,
        metrics: Sequence[str | Distance],
        budgets: Sequence[float] | None,
        sample: Tensor,
        pixel_range: PixelRange,
    ) -> None:
        self.forms: list[_Form] = [
            _UsersForm(metric, sample) if callable(metric) else _named(metric, sample, pixel_range)
            for metric in metrics
        ]
        self.metrics, self.budgets = list(metrics), budgets
        self._ends: list[int] = []

    def reference(self, x: Tensor) -> list[Tensor]:
        """What `measure` needs to know of the clean images, with a row for each."""
        references = [form.reference(x) for form in self.forms]
        self._ends = [0, *itertools.accumulate(map(len, references))]
        return list(itertools.chain(*references))

    def measure(self, reference: Sequence[Tensor], x_adv: Tensor) -> tuple[Tensor, Tensor]:
        """What to minimise, and the size."""
        spans = zip(self.forms, itertools.pairwise(self._ends), strict=True)
        smooth, standard = zip(
            *(form.distances(list(reference[first:last]), x_adv) for form, (first, last) in spans), strict=True
        )
        return self._combined(smooth, SHARPNESS), self._combined(standard, torch.inf).detach()

    @torch.no_grad()
    def reported(self, x: Tensor, rendering: Rendering) -> Tensor:
        """The size, in float64, from the very metrics that tables report."""
        return self._combined([form.reported(x, rendering.image.detach()).double() for form in self.forms], torch.inf)

    def _combined(self, values: Sequence[Tensor], power: float) -> Tensor:
        if self.budgets is not None:
            shares = torch.stack([value / budget for value, budget in zip(values, self.budgets, strict=True)])
            return torch.linalg.vector_norm(shares, power, dim=0)
        return values[0] if len(values) == 1 else torch.stack(list(values)).clamp(min=1e-20).log().mean(0).exp()


def _named(name: str, sample: Tensor, pixel_range: PixelRange) -> _Form:
    if name == "l2":
        return _UsersForm(lambda x, x_adv: (x_adv - x).flatten(1).norm(dim=1), sample)
    if isinstance(pixel_range.low, Tensor):
        low, high = pixel_range.low.amin((2, 3), keepdim=True), pixel_range.high.amax((2, 3), keepdim=True)
        pixel_range = PixelRange(low, high)
    to_unit = pixel_range.to_unit
    if name == "cvvdp":
        return _UsersForm(lambda x, x_adv: EQUAL_JOD - jod(to_unit(x), to_unit(x_adv)), sample)
    return _TwoHalves(name, sample, to_unit)


class _TwoHalves:
    """SSIM or LPIPS, whose clean half is computed once."""

    def __init__(self, name: str, sample: Tensor, to_unit: Callable[[Tensor], Tensor]) -> None:
        self.metric = PaddedSsim(sample, BORDER_WEIGHT) if name == "ssim" else Lpips(sample, "vgg")
        self.to_unit = to_unit

    def reference(self, x: Tensor) -> list[Tensor]:
        return self.metric.reference(self.to_unit(x))

    def distances(self, reference: list[Tensor], x_adv: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(self.metric, PaddedSsim):
            return self.metric.padded_and_standard(reference, self.to_unit(x_adv))
        distance = self.metric.distance(reference, self.to_unit(x_adv))
        return distance, distance

    def reported(self, x: Tensor, x_adv: Tensor) -> Tensor:
        if isinstance(self.metric, PaddedSsim):
            return 1 - ssim(self.to_unit(x).double(), self.to_unit(x_adv).double())
        return self.distances(self.reference(x), x_adv)[1]


class _UsersForm:
    def __init__(self, function: Distance, sample: Tensor) -> None:
        self.function = function
        same = function(sample, sample.clone().requires_grad_())
        if not isinstance(same, Tensor) or same.shape != (len(sample),) or not same.requires_grad:
            raise ValueError(
                "`metric` must return a tensor with one value per image, differentiable in the second input."
            )
        if (function(sample, sample.mean((2, 3), keepdim=True).expand_as(sample)) < same - 1e-4).any():
            raise ValueError("`metric` is highest for equal images. Pass a distance, such as 1 - similarity.")

    def reference(self, x: Tensor) -> list[Tensor]:
        return [x]

    def distances(self, reference: list[Tensor], x_adv: Tensor) -> tuple[Tensor, Tensor]:
        distance = self.function(reference[0], x_adv).to(x_adv.dtype)
        return distance, distance

    def reported(self, x: Tensor, x_adv: Tensor) -> Tensor:
        return self.function(x, x_adv)

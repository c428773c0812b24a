"""One call of an attack: from the caller's arrays to the engine, and back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier
from torch import Tensor

from art_ext.attacks.doubts import Evidence
from art_ext.attacks.result import AttackResult
from art_ext.estimator import Model, Network, Precision, borrowed, check_numbers, default_batch_size, out_of_memory
from art_ext.goals import Targeted, Untargeted
from art_ext.hashing import digest
from art_ext.image_format import ImageFormat
from art_ext.steppers.base import BROKEN, PHASES, UNKNOWN, Problem
from art_ext.steppers.images import arrive
from art_ext.steppers.state import State
from art_ext.threats import Stage, Threat
from art_ext.threats.space import Space

Solve = Callable[[Model, Problem, Iterator[State]], Iterator[State]]


@dataclass(eq=False)
class Job:
    """Checked input, and the `result` that `run` fills in.

    :param reports: Whether more than the images is wanted.
    :param confirms: Whether `solve` settles each image's success in the model's own precision.
    """

    estimator: PyTorchClassifier
    threat: Threat
    x: np.ndarray
    labels: np.ndarray | None
    mask: np.ndarray | None
    image_format: ImageFormat
    targeted: bool
    savable: bool
    precision: Precision
    batch_size: int | None
    seed: int
    max_iter: int
    reports: bool
    confirms: bool

    @cached_property
    def result(self) -> AttackResult:
        count, device, image_shape = len(self.x), self.estimator.device, self.image_format.image_shape
        params = [self._unload(s, torch.empty(0, *s.shape(image_shape), device="cpu")) for s in self.threat.stages]
        return AttackResult(
            x_adv=np.empty(self.x.shape, np.float32),
            success=np.zeros(count, bool),
            prediction=np.zeros(count, np.int64),
            params=tuple(np.zeros((count * self.reports, *values.shape[1:]), np.float32) for values in params),
            gradient_passes=np.zeros(count, np.int64),
            forward_passes=np.zeros(count, np.int64),
            phase=np.zeros(count, np.array(PHASES).dtype),
            between_levels=np.zeros(count, bool),
            threat=self.threat,
            image_format=self.image_format,
            mask=self.mask,
            device=device,
            batch_size=int(self.batch_size or default_batch_size(device, image_shape)),
        )

    def run(self, solve: Solve, progress: Callable[[int], object]) -> AttackResult:
        """Where the default batch does not fit in memory, halve it and go on with the images that are left."""
        left, batch_size, evidence = np.ones(len(self.x), bool), self.result.batch_size, Evidence()
        while left.any():
            try:
                with borrowed(self.estimator):
                    network = Network(self.estimator, self.image_format, self.x[: min(2, batch_size)])
                    model = Model(network, batch_size, self.precision, lambda: progress(0))
                    problem = self._problem(model)
                    for images in solve(model, problem, self._arrivals(model, problem, np.flatnonzero(left))):
                        rows = self._deliver(model, problem, images, evidence)
                        left[rows] = False
                        progress(len(rows))
            except RuntimeError as error:
                if not out_of_memory(error):
                    raise
                if self.batch_size is None and batch_size > 1:
                    batch_size //= 2
                    continue
                remedy = "Pass a smaller `batch_size`" if batch_size > 1 else "Free some, or use smaller images"
                message = f"Out of memory on {self.estimator.device} with batch_size={batch_size}. {remedy}."
                raise torch.OutOfMemoryError(message) from error
            evidence.warn(model, self.max_iter)
        return replace(self.result, batch_size=batch_size)

    def _problem(self, model: Model) -> Problem:
        space = Space.of(self.threat, self.image_format, model.device)
        goal = Targeted() if self.targeted else Untargeted()
        classes, rounding = self.estimator.nb_classes, model.network.rounding
        return Problem(space, goal, classes, rounding, model.steering_error, model.noisy, model.jumps)

    def _arrivals(self, model: Model, problem: Problem, numbers: np.ndarray) -> Iterator[State]:
        device, load, pixel_range = model.device, self.image_format.load, problem.space.pixel_range
        for rows in np.split(numbers, range(model.batch_size, len(numbers), model.batch_size)):
            given = self.x[rows]
            labels = model.predict(given) if self.labels is None else self.labels[rows]
            x = load(given, torch.device("cpu"))
            seeds = [_image_seed(self.seed, image) for image in x.numpy()]
            label, seed, number = torch.tensor(np.stack([labels, seeds, rows]), device=device)
            x, more = x.to(device), {"number": number}
            if self.mask is not None:
                more["mask"] = load(self.mask[rows], device, bool)
            if pixel_range.levels is not None:
                more["on_levels"] = torch.ones_like(label, dtype=torch.bool)
            elif self.savable and pixel_range.low is not None:
                more["on_levels"] = pixel_range.as_saved().holds(x)
            yield arrive(problem, x, label, seed, self.max_iter, **more)

    def _deliver(self, model: Model, problem: Problem, images: State, evidence: Evidence) -> np.ndarray:
        result, space = self.result, problem.space
        rows, labels = images.number.cpu().numpy(), images.label.cpu().numpy()
        check_numbers(images.clean_margin.cpu().numpy())
        x_adv = space.render(images.x, images.point, getattr(images, "mask", None)).image
        result.x_adv[rows] = self.image_format.unload(x_adv)
        if not (self.reports or self.confirms or model.unmasks or images.dead_gradients.any()):
            return rows
        prediction = self._known_predictions(model, images)
        unknown = prediction == UNKNOWN
        prediction[unknown] = model.predict(result.x_adv[rows[unknown]])
        success = (prediction == labels) == self.targeted
        evidence.add(images, success)
        if not self.reports:
            return rows
        between_levels, unsure = images.between_levels.cpu().numpy() & success, np.zeros_like(success)
        if (
            not self.confirms
            and not space.pixel_range.levels
            and (unsure := images.on_levels.cpu().numpy() & success).any()
        ):
            saved = self.image_format.unload(space.pixel_range.as_saved().round(x_adv, images.x))[unsure]
            between_levels[unsure] = (model.predict(saved) == labels[unsure]) != self.targeted
        result.success[rows], result.prediction[rows], result.between_levels[rows] = success, prediction, between_levels
        result.phase[rows] = np.array(PHASES)[images.phase.cpu().numpy() * success]
        result.gradient_passes[rows] = images.gradients.cpu().numpy()
        result.forward_passes[rows] = images.forwards.cpu().numpy() + unknown + unsure + (self.labels is None)
        found = iter(space.params(images.point))
        for stage, whole in zip(self.threat.stages, result.params, strict=True):
            if not stage.is_off:
                whole[rows] = self._unload(stage, next(found))
        return rows

    def _known_predictions(self, model: Model, images: State) -> np.ndarray:
        """What the search has already seen of `predict`, which saves a pass."""
        if not (self.confirms and model.is_predict):
            return np.full(len(images), UNKNOWN)
        resisting = torch.where((images.margin > 0) & (not self.targeted), images.label, UNKNOWN)
        return torch.where(images.status == BROKEN, images.prediction, resisting).cpu().numpy()

    def _unload(self, stage: Stage, params: Tensor) -> np.ndarray:
        return self.image_format.unload(params) if stage.pixelwise else params.cpu().numpy()


def _image_seed(seed: int, image: np.ndarray) -> int:
    return int.from_bytes(digest([f"{seed}:".encode(), image.tobytes()], 7))

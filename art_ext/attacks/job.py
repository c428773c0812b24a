"""One call of an attack: from the caller's arrays to the engine, and back."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier
from torch import Tensor

from art_ext.attacks.doubts import Evidence
from art_ext.attacks.result import AttackResult
from art_ext.engine import UNKNOWN, Group, Outcome
from art_ext.estimator import Model, Network, Precision, borrowed, check_numbers, default_batch_size, out_of_memory
from art_ext.goals import Targeted, Untargeted
from art_ext.hashing import digest
from art_ext.image_format import ImageFormat
from art_ext.randomness import most_frequent, seeded
from art_ext.schedules.base import PHASES
from art_ext.steppers.base import Images, Problem
from art_ext.steppers.rows import together
from art_ext.threats import Chain, Stage, Threat
from art_ext.threats.space import Rendering, Space

Solve = Callable[[Model, Problem, Iterator[Images]], Iterator[Group]]


@dataclass(eq=False)
class Job:
    """Checked input, and the `result` that `run` fills in.

    :param reports: Whether more than the images is wanted.
    :param confirms: Whether `solve` settles each image's success in the model's own precision, and in an 8-bit file.
    :param averages_draws: Whether `solve` is made for a random model.
    :param resolution: That of `inputs.resolution_of`.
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
    resolution: float
    draws: int
    averages_draws: bool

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
            scale=np.zeros(count),
            threat=self.threat,
            image_format=self.image_format,
            mask=self.mask,
            device=device,
            batch_size=int(self.batch_size or default_batch_size(device, image_shape)),
        )

    def run(self, solve: Solve, progress: Callable[[int], object]) -> AttackResult:
        """Where the default batch does not fit in memory, halve it and go on with the images that are left."""
        left, batch_size, evidence = np.ones(len(self.x), bool), self.batch_size, Evidence()
        precision = ""
        while left.any():
            try:
                with borrowed(self.estimator):
                    network = Network(self.estimator, self.image_format, self.x[: min(2, batch_size or 2)])
                    model = Model(network, batch_size, self.precision, lambda: progress(0))
                    problem, batch_size = self._problem(model), model.batch_size
                    precision = "bfloat16" if model.steering_error else str(network.weight_type).removeprefix("torch.")
                    # A trainer calls its attack again and again, and needs fresh draws each time.
                    with seeded(model.device, self.seed) if model.noisy and self.confirms else nullcontext():
                        for group in solve(model, problem, self._arrivals(model, problem, np.flatnonzero(left))):
                            rows = self._deliver(model, problem, group, evidence)
                            left[rows] = False
                            progress(len(rows))
            except RuntimeError as error:
                if not out_of_memory(error):
                    raise
                batch_size = batch_size or 2
                if self.batch_size is None and batch_size > 1:
                    batch_size //= 2
                    continue
                remedy = "Pass a smaller `batch_size`" if batch_size > 1 else "Free some, or use smaller images"
                message = f"Out of memory on {self.estimator.device} with batch_size={batch_size}. {remedy}."
                raise torch.OutOfMemoryError(message) from error
            evidence.warn(model, self.max_iter, self.averages_draws)
        return replace(self.result, batch_size=batch_size or self.result.batch_size, precision=precision)

    def _predict(self, model: Model, x: np.ndarray) -> np.ndarray:
        return most_frequent(np.stack([model.predict(x) for _ in range(self._draws_of(model))]))

    def _draws_of(self, model: Model) -> int:
        return self.draws if model.noisy else 1

    def _problem(self, model: Model) -> Problem:
        space = Space.of(self.threat, self.image_format, model.device)
        return Problem(space, Targeted() if self.targeted else Untargeted())

    def _arrivals(self, model: Model, problem: Problem, numbers: np.ndarray) -> Iterator[Images]:
        device, load, pixel_range = model.device, self.image_format.load, problem.space.pixel_range
        for rows in np.split(numbers, range(model.batch_size, len(numbers), model.batch_size)):
            given = self.x[rows]
            labels = self._predict(model, given) if self.labels is None else self.labels[rows]
            x = load(given, torch.device("cpu"))
            seeds = [_image_seed(self.seed, image) for image in x.numpy()]
            label, seed, number = torch.tensor(np.stack([labels, seeds, rows]), device=device)
            x, mask = x.to(device), None if self.mask is None else load(self.mask[rows], device, bool)
            on_levels = torch.full_like(label, pixel_range.levels is not None, dtype=torch.bool)
            if self.confirms:
                on_levels |= self._would_be_saved(problem, x)
            yield Images(number, x, label, seed, on_levels, mask)

    def _would_be_saved(self, problem: Problem, x: Tensor) -> Tensor:
        """Which images lie on the 8-bit grid, while the attack is free to leave it."""
        pixel_range = problem.space.pixel_range
        if self.savable and pixel_range.low is not None and pixel_range.levels is None:
            return pixel_range.as_saved().holds(x, self.resolution)
        return x.new_zeros(len(x), dtype=torch.bool)

    def _deliver(self, model: Model, problem: Problem, group: Group, evidence: Evidence) -> np.ndarray:
        result, space, (images, outcome) = self.result, problem.space, group
        rows, labels, point = images.number.cpu().numpy(), images.label.cpu().numpy(), together(outcome.point)
        check_numbers(outcome.clean_gaps)
        x_adv = space.render(images.x, point, images.mask).image
        result.x_adv[rows] = self.image_format.unload(x_adv)
        if not (self.reports or self.confirms or model.traits.unmasks or outcome.dead_gradients.any()):
            return rows
        prediction = self._known_predictions(model, outcome, labels)
        unknown = prediction == UNKNOWN
        prediction[unknown] = self._predict(model, result.x_adv[rows[unknown]])
        success = (prediction == labels) == self.targeted
        evidence.add(outcome, success)
        if not self.reports:
            return rows
        between_levels = outcome.between_levels & success
        # A success that no round has confirmed, as after fixed steps, has yet to be tried in a file.
        unsure = success & ~(outcome.success & self.confirms) & (outcome.phase != PHASES.index("clean"))
        if unsure.any():
            unsure &= self._would_be_saved(problem, images.x).cpu().numpy()
        if unsure.any():
            file, fitting = space.saved(images.x, point, x_adv, images.mask)
            fails = (self._predict(model, self.image_format.unload(file)[unsure]) == labels[unsure]) != self.targeted
            between_levels[unsure] = fails | (fitting != point).any(1).cpu().numpy()[unsure]
        result.success[rows], result.prediction[rows], result.between_levels[rows] = success, prediction, between_levels
        result.phase[rows] = np.array(PHASES)[outcome.phase * success]
        result.gradient_passes[rows] = outcome.gradients
        result.forward_passes[rows] = outcome.forwards + self._draws_of(model) * (
            1 * unknown + unsure + (self.labels is None)
        )
        result.scale[rows] = np.where(success, self._scales(space, images, point, x_adv), np.inf)
        found = iter(space.params(point))
        for stage, whole in zip(self.threat.stages, result.params, strict=True):
            if not stage.is_off:
                whole[rows] = self._unload(stage, next(found))
        return rows

    def _scales(self, space: Space, images: Images, point: Tensor, x_adv: Tensor) -> np.ndarray:
        """Of the threat as it was given, where `space` has dropped any budget that can make no difference."""
        if not space.stages:
            return np.zeros(len(point))
        stages = tuple(stage for stage in self.threat.stages if not stage.is_off)
        given = Space(Chain(stages), space.image_shape, space.pixel_range, space.device)
        scales = given.scale_of(images.x, Rendering(point * (space.radius / given.radius), x_adv, {}))
        return (scales * point.any(1)).clamp(max=1).cpu().numpy()

    def _known_predictions(self, model: Model, outcome: Outcome, labels: np.ndarray) -> np.ndarray:
        """What the search has already seen of `predict`, which saves a pass."""
        if not (self.confirms and model.is_predict):
            return np.full(len(labels), UNKNOWN)
        resists = (outcome.margin > 0) & (model.steers_exactly and not self.targeted)
        return np.where(outcome.success, outcome.prediction, np.where(resists, labels, UNKNOWN))

    def _unload(self, stage: Stage, params: Tensor) -> np.ndarray:
        return self.image_format.unload(params) if stage.pixelwise else params.cpu().numpy()


def _image_seed(seed: int, image: np.ndarray) -> int:
    return int.from_bytes(digest([f"{seed}:".encode(), image.tobytes()], 7))

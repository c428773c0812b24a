"""What every attack shares: ART's conventions, the input checks and the loop over batches."""

import hashlib
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from art.attacks.attack import EvasionAttack
from art.estimators.classification import PyTorchClassifier
from torch import Tensor
from tqdm.auto import tqdm

from art_ext import inputs
from art_ext.attacks.recipe import make_recipe
from art_ext.attacks.result import AttackResult, Recipe
from art_ext.estimator import Model, check_estimator, default_batch_size
from art_ext.solvers.problem import Problem, Solution, Tally
from art_ext.threats import Chain, Threat

POOLED_BATCHES = 8
"""A CPU wants small batches, whose few survivors would each pay for a whole run of nearly empty passes."""


class GradientMaskingWarning(UserWarning):
    """The model hides its gradients, so images that survive are no evidence of robustness."""


@dataclass(frozen=True, eq=False)
class _Job:
    """A call's checked input."""

    x: np.ndarray
    labels: np.ndarray | None
    recipe: Recipe
    batch_size: int
    pool_size: int


class ThreatAttack(EvasionAttack):
    """An ART evasion attack that optimises the parameters of a threat.

    :param estimator: An ART `PyTorchClassifier`. The attack runs on its device, through its preprocessing.
    :param targeted: Whether `y` holds the classes to reach, instead of those to leave.
    :param batch_size: The most images in one pass. By default, chosen from the device and the image size.
    :param levels: Round images to this many levels between the clip bounds: 256 for uint8 `x`, else none.
    :param seed: Fixes the random draws, together with each image's content.
    :param verbose: Show a progress bar on long work.
    :param max_iter: The most gradient steps that one image gets. The phases of the search scale with it.
    """

    attack_params = ["targeted", "batch_size", "levels", "seed", "verbose", "max_iter"]  # noqa: RUF012
    _estimator_requirements = (PyTorchClassifier,)

    def __init__(
        self,
        estimator: PyTorchClassifier,
        *,
        targeted: bool = False,
        batch_size: int | None = None,
        levels: int | None = None,
        seed: int = 0,
        verbose: bool = True,
        max_iter: int | None = None,
    ) -> None:
        check_estimator(estimator)
        super().__init__(estimator=estimator)
        self.targeted, self.batch_size, self.levels = targeted, batch_size, levels
        self.seed, self.verbose, self._max_iter = seed, verbose, max_iter
        self._check_params()

    @abstractmethod
    def threat_for(self, x: Any) -> Threat:
        """The threat that this attack uses on images like `x`."""

    @abstractmethod
    def _default_max_iter(self) -> int: ...

    @abstractmethod
    def _solve(self, problem: Problem, threat: Threat) -> Solution:
        """Attack one batch under a threat that has no stage switched off."""

    def _pools_survivors(self) -> bool:
        """Whether `_solve` can take more images than fit in one pass."""
        return True

    @property
    def max_iter(self) -> int:
        return self._default_max_iter() if self._max_iter is None else int(self._max_iter)

    @max_iter.setter
    def max_iter(self, value: int | None) -> None:
        self._max_iter = value

    def set_params(self, **kwargs: Any) -> None:
        """Change parameters. If any is rejected, none changes."""
        before = dict(vars(self))
        try:
            super().set_params(**kwargs)
        except Exception:
            self.__dict__ = before
            raise

    def _check_params(self) -> None:
        inputs.check_flag("targeted", self.targeted)
        inputs.check_flag("verbose", self.verbose)
        inputs.check_count("seed", self.seed, 0)
        optional = (
            ("batch_size", self.batch_size, 1),
            ("levels", self.levels, 2),
            ("max_iter", self._max_iter, 1),
        )
        for name, value, least in optional:
            if value is not None:
                inputs.check_count(name, value, least)

    def generate(self, x: Any, y: Any = None, **kwargs: Any) -> np.ndarray:
        """Return `run(x, y).x_adv`, without keeping the parameters. Of the keywords, only `mask` is read."""
        job = self._prepare(x, y, kwargs.get("mask"))
        x_adv = np.empty(job.x.shape, np.float32)
        for rows, images, _, _, _ in self._batches(job):
            x_adv[rows] = images
        return x_adv

    def run(self, x: Any, y: Any = None, mask: Any = None) -> AttackResult:
        """Attack a batch of images.

        :param x: Images in the estimator's layout and range.
        :param y: Labels, as indices or one-hot, or the targets. By default, the model's predictions.
        :param mask: Zero where pixels must stay as they are; one for all images, or one each.
        """
        job = self._prepare(x, y, mask)
        count, recipe = len(job.x), job.recipe
        shapes = [stage.shape(recipe.layout.image_shape) for stage in recipe.threat.stages]
        empty = recipe.unload_params([torch.empty(0, *shape, device="cpu") for shape in shapes])
        result = AttackResult(
            x_adv=np.empty(job.x.shape, np.float32),
            success=np.empty(count, bool),
            params=tuple(np.empty((count, *values.shape[1:]), np.float32) for values in empty),
            gradient_passes=np.empty(count, np.int64),
            forward_passes=np.empty(count, np.int64),
            recipe=recipe,
            device=self.estimator.device,
            batch_size=job.batch_size,
        )
        for rows, images, success, params, tally in self._batches(job):
            result.x_adv[rows], result.success[rows] = images, success
            result.gradient_passes[rows] = tally.gradients.cpu().numpy()
            result.forward_passes[rows] = tally.forwards.cpu().numpy()
            for whole, values in zip(result.params, recipe.unload_params(params), strict=True):
                whole[rows] = values
        return result

    def _prepare(self, x: Any, y: Any, mask: Any) -> _Job:
        self._check_params()
        images = inputs.check_images(x, self.estimator)
        if y is None and self.targeted:
            raise ValueError("A targeted attack needs targets. Pass `y` with the class to reach for each image.")
        labels = None if y is None else inputs.as_labels(y, len(images), self.estimator.nb_classes)
        recipe = make_recipe(self.estimator, self.threat_for(images), images, self.levels, mask)
        batch_size = self.batch_size or default_batch_size(self.estimator.device, recipe.layout.image_shape)
        pools = self._pools_survivors() and self.batch_size is None and self.estimator.device.type == "cpu"
        return _Job(images, labels, recipe, int(batch_size), int(batch_size) * (POOLED_BATCHES if pools else 1))

    def _batches(self, job: _Job) -> Iterator[tuple[slice, np.ndarray, np.ndarray, list[Tensor], Tally]]:
        if len(job.x) == 0:
            return
        model = Model(self.estimator, job.recipe.layout, job.x[: min(2, job.batch_size)])
        with model.borrowed(job.batch_size):
            model.prepare()
            if model.noisy and not model.averages_noise:
                _warn_of_masking(
                    "The model's outputs are random",
                    "Average over its randomness with an EoT preprocessing step, or switch the randomness off",
                )
        masked = 0
        name = type(self).__name__
        with tqdm(total=len(job.x), desc=name, unit="image", delay=2, miniters=0, disable=not self.verbose) as bar:
            for start in range(0, len(job.x), job.pool_size):
                rows = slice(start, start + job.pool_size)
                with model.borrowed(job.batch_size):
                    images, success, params, tally = self._attack_batch(model, job, rows, bar)
                blind = (2 * tally.dead_gradients > tally.gradients).cpu().numpy()
                masked += int((blind & ~success).sum())
                bar.update(len(images))
                yield rows, images, success, params, tally
        if masked:
            _warn_of_masking(
                f"The model gave zero or NaN gradients for {masked} of the images that survived",
                "Give non-differentiable steps an `estimate_forward` or `estimate_gradient` (BPDA), and confirm "
                "with a black-box attack such as ART's SquareAttack",
            )

    def _attack_batch(
        self, model: Model, job: _Job, rows: slice, bar: tqdm
    ) -> tuple[np.ndarray, np.ndarray, list[Tensor], Tally]:
        def scores(images: Tensor) -> Tensor:
            bar.update(0)  # Keeps the clock running inside a long batch.
            return model.scores(images)

        recipe, device = job.recipe, model.device
        labels = model.predict(job.x[rows], job.batch_size) if job.labels is None else job.labels[rows]
        x = recipe.layout.load(job.x[rows], torch.device("cpu"))
        problem = Problem(
            scores=scores,
            x=x.to(device),
            labels=torch.tensor(labels, device=device),
            seeds=torch.tensor([_image_seed(self.seed, image) for image in x.numpy()], device=device),
            pixel_range=recipe.layout.pixel_range(recipe.clip_values, recipe.levels, device),
            targeted=bool(self.targeted),
            mask=recipe.load_mask(rows, device),
            capacity=job.batch_size,
            rounding=model.rounding,
            noisy=model.noisy,
        )
        active = tuple(stage for stage in recipe.threat.stages if not stage.is_off)
        solution = self._solve(problem, Chain(active)) if active else Solution([], Tally(problem))
        found = iter(solution.params)
        params = [
            problem.x.new_zeros(len(x), *stage.shape(recipe.layout.image_shape)) if stage.is_off else next(found)
            for stage in recipe.threat.stages
        ]
        images = recipe.layout.unload(problem.render(recipe.threat, params))
        success = (model.predict(images, job.batch_size) == labels) == self.targeted
        solution.tally.forwards += 1 + (job.labels is None)
        return images, success, params, solution.tally


def _image_seed(seed: int, image: np.ndarray) -> int:
    digest = hashlib.sha256(f"{seed}:".encode() + image.tobytes()).digest()
    return int.from_bytes(digest[:7])


def _warn_of_masking(symptom: str, remedy: str) -> None:
    message = f"{symptom}. That is gradient masking: survivors are no evidence of robustness. {remedy}."
    warnings.warn(message, GradientMaskingWarning, stacklevel=4)

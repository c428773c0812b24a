"""What every attack shares: ART's conventions, the options and the input checks."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, InitVar, dataclass, field, fields
from typing import Any, ClassVar, Literal, TypeVar, cast, dataclass_transform

import numpy as np
import torch
from art.attacks.attack import EvasionAttack
from art.estimators.classification import PyTorchClassifier
from tqdm.auto import tqdm

from art_ext import engine, inputs
from art_ext.attacks.budgets import check_budgets
from art_ext.attacks.job import Job
from art_ext.attacks.result import AttackResult
from art_ext.engine import Group
from art_ext.estimator import Model, check_estimator
from art_ext.randomness import DRAWS
from art_ext.steppers.base import Images, Problem
from art_ext.threats import Threat
from art_ext.threats.contract import check_stages

Attack = TypeVar("Attack", bound=type)


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def attack_class(cls: Attack) -> Attack:
    """Makes a class's fields its signature and its ART parameters, after those that it inherits."""
    made: Any = dataclass(eq=False, repr=False)(cls)
    made.attack_params = [each.name for each in fields(made)] + ["eps"] * isinstance(getattr(cls, "eps", 0), property)
    return made


class MaxIter:
    """Set to None, it reads as the attack's default, which follows the threat and the other options."""

    def __get__(self, attack: "ThreatAttack | None", owner: type) -> int:
        if attack is None:
            return None  # type: ignore[return-value]
        return attack._default_max_iter() if attack._max_iter is None else int(attack._max_iter)

    def __set__(self, attack: "ThreatAttack", value: Any) -> None:
        attack._max_iter = value


@attack_class
class ThreatAttack(EvasionAttack):
    """An ART evasion attack that optimises the parameters of a threat.

    :param estimator: An ART `PyTorchClassifier`. The attack runs on its device, through its preprocessing.
    :param targeted: Whether `y` holds the classes to reach, instead of those to leave.
    :param max_iter: The most gradient steps that one image gets. The phases of the search scale with it.
    :param levels: Round images to this many levels between the clip bounds: 256 for uint8 `x`, else none.
    :param savable: Where an image lies on the 8-bit grid, make its success hold after rounding to that grid too.
    :param precision: "auto" may steer in bfloat16 and confirms in the model's own precision. "float32" never leaves it.
    :param batch_size: The most images in one pass. By default, chosen from the device and the image size.
    :param seed: Fixes the random draws, together with each image's content.
    :param draws: How many times a random model is asked about an image, for its `prediction`.
    :param verbose: Show a progress bar on long work.
    """

    estimator: InitVar[PyTorchClassifier] = field()
    _: KW_ONLY
    targeted: bool = False
    max_iter: MaxIter = MaxIter()
    levels: int | None = None
    savable: bool = True
    precision: Literal["auto", "float32"] = "auto"
    batch_size: int | None = None
    seed: int = 0
    draws: int = DRAWS
    verbose: bool = True

    _estimator_requirements = (PyTorchClassifier,)
    _max_iter = cast("int | None", None)
    _may_be_unbounded: ClassVar[bool] = False

    def __post_init__(self, estimator: PyTorchClassifier) -> None:
        check_estimator(estimator)
        super().__init__(estimator=estimator)
        self._check_params()

    @abstractmethod
    def threat_for(self, x: Any) -> Threat:
        """The threat that this attack uses on images like `x`."""

    @abstractmethod
    def _default_max_iter(self) -> int: ...

    @abstractmethod
    def _solve(self, model: Model, problem: Problem, images: Iterator[Images]) -> Iterator[Group]:
        """Take the images through the engine, under a threat that has at least one stage."""

    def _confirms(self) -> bool:
        """Whether `_solve` settles each image's success."""
        return True

    def _averages_draws(self) -> bool:
        """Whether `_solve` makes an error likely on a random model, and is not content with one."""
        return False

    def set_params(self, **kwargs: Any) -> None:
        """Change parameters. If any is rejected, none changes."""
        before = dict(vars(self))
        try:
            super().set_params(**kwargs)
        except Exception:
            self.__dict__ = before
            raise

    def _check_params(self) -> None:
        for name in ("targeted", "savable", "verbose"):
            inputs.check_flag(name, getattr(self, name))
        inputs.check_count("seed", self.seed, 0)
        inputs.check_count("draws", self.draws, 1)
        optional = (("batch_size", self.batch_size, 1), ("levels", self.levels, 2), ("max_iter", self._max_iter, 1))
        for name, value, least in optional:
            if value is not None:
                inputs.check_count(name, value, least)
        inputs.check_precision(self.precision)

    def generate(self, x: Any, y: Any = None, **kwargs: Any) -> np.ndarray:
        """Return `run(x, y).x_adv`, without keeping the parameters. Of the keywords, only `mask` is read."""
        return self._run(x, y, kwargs.get("mask"), reports=False).x_adv

    def __call__(self, x: Any, y: Any = None) -> torch.Tensor:
        """As `generate`, for PyTorch code: the images come back as a tensor on the device of `x`."""
        x_adv = torch.from_numpy(self.generate(x, y))
        return x_adv.to(x.device) if isinstance(x, torch.Tensor) else x_adv

    def run(self, x: Any, y: Any = None, mask: Any = None) -> AttackResult:
        """Attack a batch of images.

        :param x: Images in the estimator's layout and range.
        :param y: Labels, as indices or one-hot, or the targets. By default, the model's predictions.
        :param mask: Zero where pixels must stay as they are; one for all images, or one each.
        """
        return self._run(x, y, mask, reports=True)

    def _run(self, x: Any, y: Any, mask: Any, reports: bool) -> AttackResult:
        self._check_params()
        estimator = self.estimator
        images = inputs.check_images(x, estimator)
        if y is None and self.targeted:
            raise ValueError("A targeted attack needs targets. Pass `y` with the class to reach for each image.")
        labels = None if y is None else inputs.as_labels(y, len(images), estimator.nb_classes)
        threat, image_format = self.threat_for(images), inputs.format_of(images, estimator, self.levels)
        active = [stage for stage in threat.stages if not stage.is_off]
        if mask is not None:
            for stage in active:
                if not stage.accepts_mask:
                    raise ValueError(f"{stage!r} moves the whole image and cannot keep a `mask`. Drop one of the two.")
            mask = inputs.as_mask(mask, images.shape)
        check_stages(threat, image_format.image_shape, image_format.pixel_range(estimator.device), estimator.device)
        check_budgets(threat, images, image_format, self._may_be_unbounded)
        options = (bool(self.targeted), bool(self.savable), self.precision, self.batch_size, self.seed, self.max_iter)
        job = Job(
            estimator,
            threat,
            images,
            labels,
            mask,
            image_format,
            *options,
            reports,
            self._confirms(),
            inputs.resolution_of(x),
            self.draws,
            self._averages_draws(),
        )
        # Images finish in groups, so only the average rate says how long is left.
        style: dict[str, Any] = {"desc": type(self).__name__, "unit": "image", "miniters": 0, "smoothing": 0}
        with tqdm(total=len(images), delay=2, disable=not self.verbose, **style) as bar:
            return job.run(self._solve if active else _only_look, bar.update)


def _only_look(model: Model, problem: Problem, images: Iterator[Images]) -> Iterator[Group]:
    return (engine.looked_at(model, problem, group) for group in images)

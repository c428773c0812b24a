"""What an image carries from phase to phase."""

import torch
from torch import Tensor

from art_ext.goals import spread
from art_ext.steppers.base import BROKEN, PHASES, SURVIVING, UNKNOWN, Phase, Problem, Stepper, Trial, Verdict
from art_ext.steppers.state import State

TIE = 0.01
"""How far, in levels, a bound keeps from the middle between two levels, which programs round differently."""


def arrive(problem: Problem, x: Tensor, label: Tensor, seed: Tensor, limit: int, **more: Tensor) -> State:
    """Images that nothing is known of yet.

    :param limit: The most gradient steps for one image.
    :param more: `mask`; `on_levels`, for images whose success must survive rounding; anything to carry along.
    """
    zeros = x.new_zeros(len(x))
    unknown = problem.goal.gaps(x.new_zeros(len(x), problem.classes), label).fill_(torch.inf)
    images = State(x=x, label=label, seed=seed, limit=torch.full_like(label, limit), clean_gaps=unknown)
    images.status, images.clean_margin = torch.full_like(label, SURVIVING), zeros + torch.inf
    images.tolerance = images.aim = images.steering_error = zeros
    images.gradients = images.forwards = images.dead_gradients = images.phase = torch.zeros_like(label)
    images.on_levels = images.between_levels = images.broke_late = zeros > 0
    images.prediction = torch.full_like(label, UNKNOWN)
    vars(images).update(more)
    return restart(problem, images)


def restart(problem: Problem, images: State) -> State:
    """Forget all attempts, and start from zero in the problem's space."""
    images.lower, images.upper = limits(problem, images)
    images.point = images.pose = torch.zeros_like(images.lower)
    images.margin, images.gaps = images.clean_margin, images.clean_gaps
    images.promise = torch.zeros_like(images.gaps)
    images.safety = images.surprise = images.travel = images.rough_gain = images.patch_gain = torch.zeros_like(
        images.margin
    )
    return images


def limits(problem: Problem, images: State) -> tuple[Tensor, Tensor]:
    """The least and the greatest point of each image."""
    lower, upper = problem.space.limits(images.x, getattr(images, "mask", None))
    if problem.level is not None:
        ties = ((1 / problem.level) % 1 - 0.5).abs() < TIE
        most = torch.where(images.on_levels[:, None], torch.where(ties, 1 - 2 * TIE * problem.level, 1), 1)
        lower, upper = lower.clamp_(min=-most), upper.clamp_(max=most)
    return lower, upper


def is_blind(images: State) -> Tensor:
    """Whether most of an image's gradients were zero or NaN."""
    return 2 * images.dead_gradients > images.gradients


class Look(Stepper):
    """Keeps the model's own logits, and how much they differ between looks."""

    mode, wants_gradient, needs, reports = "own", False, (), ("logits", "jitter")

    def tell(self, slots: State, trial: Trial) -> Verdict:
        slots.jitter = torch.where(slots.step > 0, (trial.logits - slots.logits).abs().amax(1), 0)
        slots.logits = trial.logits
        return Verdict(trial.margin, torch.zeros_like(slots.won))


class Clean(Phase):
    """Look at each image unchanged. One that already meets the goal is done."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.stepper = problem, Look(problem)

    def plan(self, images: State) -> Tensor:
        return images.clean_margin.isposinf()[:, None] * (1 + self.problem.noisy)

    def start(self, images: State, ranks: Tensor) -> State:
        point = images.point
        return State(point=point, logits=point.new_zeros(len(point), self.problem.classes), jitter=images.aim)

    def settle(self, images: State, best: State, lanes: State) -> None:
        problem, logits = self.problem, lanes.logits
        images.gaps = images.clean_gaps = problem.goal.gaps(logits, images.label)
        images.margin = images.clean_margin = images.gaps.amin(1)
        images.tolerance = problem.rounding * spread(logits) + 2e-6 * logits.amax(1).abs()
        images.aim = -images.tolerance - 3 * lanes.jitter
        images.steering_error = problem.steering_error * spread(logits)
        images.prediction = logits.argmax(1)
        done = problem.goal.is_met(images.prediction, images.label) | logits.isnan().any(1)
        images.status = torch.where(done, BROKEN, SURVIVING)
        images.phase = done * PHASES.index("clean")

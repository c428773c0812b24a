"""Trying a stage's candidates without gradients, where the loss has many basins."""

import math

import numpy as np
import torch
from torch import Tensor

from art_ext.steppers.base import Phase, Problem, Stepper, Trial, Verdict
from art_ext.steppers.state import State, where

REACH = 5.0
"""After n looks, an image goes on while its margin is below this over n times the margin that it has lost."""


class PoseLooks(Stepper):
    """Goes through the candidates of one `stage`, eight at a time, with the other stages at rest."""

    wants_gradient, width = False, 8
    needs = (*Stepper.needs, "margin", "clean_margin")

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.candidates: dict[int, Tensor] = {}
        for index, (stage, radius) in enumerate(
            zip(self.space.stages, self.space.split(self.space.radius[None]), strict=True)
        ):
            if (candidates := stage.candidates()) is not None:
                values = torch.as_tensor(np.asarray(candidates), dtype=radius.dtype, device=radius.device)
                self.candidates[index] = values.view(-1, *radius.shape[1:]) / radius

    def ask(self, slots: State) -> Tensor:
        points = slots.lower.new_zeros(len(slots) * self.width, self.space.size)
        numbers = (slots.step[:, None] * self.width + torch.arange(self.width, device=points.device)).flatten()
        for index, candidates in self.candidates.items():
            chosen, part = (slots.stage == index).repeat_interleave(self.width), self.space.split(points)[index]
            part.copy_(where(chosen, candidates[numbers % len(candidates)], part))
        return points

    def tell(self, slots: State, trial: Trial) -> Verdict:
        slots.margin = torch.fmin(slots.margin, trial.margin)
        lost = slots.clean_margin - slots.margin
        hopeful = (slots.margin * (slots.step + 1) < slots.reach * lost) | (lost <= slots.tolerance)
        return self.by_margin(slots, trial, giving_up=~hopeful)


class Poses(Phase):
    """One lane for each stage that has candidates. Later descents start from the best `pose` of each."""

    name = "poses"
    stepper: PoseLooks

    def __init__(self, stepper: PoseLooks, patience: float) -> None:
        self.stepper, self.patience, space = stepper, patience, stepper.space
        looks = [math.ceil(len(stepper.candidates.get(i, ())) / stepper.width) for i in range(len(space.stages))]
        self.looks = torch.tensor(looks, device=space.device)

    def plan(self, images: State) -> Tensor:
        return self.looks.expand(len(images), -1)

    def start(self, images: State, ranks: Tensor) -> State:
        return State(point=images.point, stage=ranks, reach=torch.full_like(images.margin, self.patience * REACH))

    def settle(self, images: State, best: State, lanes: State) -> None:
        super().settle(images, best, lanes)
        images.pose = torch.zeros_like(best.best).index_add_(0, lanes.image, lanes.best)

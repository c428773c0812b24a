"""One batch, from attack to weight update, without leaving the device."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div

from art_ext import engine
from art_ext.estimator import Model, Network
from art_ext.steppers.base import Problem
from art_ext.steppers.fixed import FixedSteps
from art_ext.steppers.images import arrive

Loss = Callable[[Tensor, Tensor], Tensor]


def loss_on_logits(loss: object) -> Loss:
    """The estimator's loss as a function of logits and class indices, whatever the model's last layer."""
    if isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss):
        return lambda logits, labels: loss(logits.log_softmax(1), labels).mean()
    if isinstance(loss, nn.BCELoss | nn.BCEWithLogitsLoss) and not list(loss.buffers()):
        return cross_entropy
    raise TypeError(
        f"Training cannot use the estimator's loss, {loss!r}. Give it CrossEntropyLoss, NLLLoss, or an "
        "unweighted BCELoss or BCEWithLogitsLoss."
    )


@dataclass(frozen=True)
class Step:
    """The attack sees `attacked` in eval mode; the update sees `fitted` in train mode."""

    attacked: Model
    fitted: Network
    problems: tuple[Problem, ...]
    attack_steps: int
    clean_share: float
    trades: float
    bfloat16: bool

    def __call__(self, x: Tensor, labels: Tensor, number: int, budget_share: float) -> Tensor:
        """Update the weights on a batch (N, C, H, W), and return the loss."""
        estimator = self.fitted.estimator
        estimator.model.eval()
        x_adv = self._attack(x, labels, number, budget_share)
        estimator.model.train()
        criterion = loss_on_logits(estimator.loss)
        if self.trades:
            clean, attacked = self._scores(torch.cat([x, x_adv])).chunk(2)
            divergence = kl_div(attacked.log_softmax(1), clean.log_softmax(1), reduction="batchmean", log_target=True)
            loss = criterion(clean, labels) + self.trades * divergence
        else:
            loss = criterion(self._scores(x_adv), labels)
        estimator.optimizer.zero_grad()
        loss.backward()
        estimator.optimizer.step()
        return loss.detach()

    def _scores(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bfloat16):
            return self.fitted.logits(x, self.attacked.channels_last)

    def _attack(self, x: Tensor, labels: Tensor, number: int, budget_share: float) -> Tensor:
        # Counting from the start of the run gives small batches the right shares too.
        clean = int(self.clean_share * len(x) * (number + 1)) - int(self.clean_share * len(x) * number)
        order = torch.randperm(len(x), device=x.device)
        x_adv = x.clone()
        self.attacked.refresh(len(x))
        for turn, rows in enumerate(order[clean:].tensor_split(len(self.problems)), start=number):
            problem = self.problems[turn % len(self.problems)]
            if len(rows) == 0 or not problem.space.stages:
                continue
            seeds = torch.randint(2**62, rows.shape, device=x.device)
            images = arrive(problem, x[rows], labels[rows], seeds, self.attack_steps, number=rows)
            steps = FixedSteps(problem, self.attack_steps, share=budget_share, trust_last=True)
            for done in engine.run(self.attacked, [steps], [images]):
                x_adv[done.number] = problem.space.render(done.x, done.point, None).image
        return x_adv

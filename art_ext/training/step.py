"""One batch, from attack to weight update, without leaving the device."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils import get_total_norm

from art_ext import engine
from art_ext.estimator import Model, eagerly
from art_ext.randomness import seeded
from art_ext.schedules import plain
from art_ext.steppers.base import Images, Problem
from art_ext.steppers.fixed import DivergentDescent, FixedDescent
from art_ext.steppers.rows import together
from art_ext.training.fitting import FittedNetwork
from art_ext.training.losses import divergence, focused, loss_on_logits


@dataclass(frozen=True)
class Step:
    """The attack sees `attacked` in eval mode; the update sees `fitted` in train mode, but for its `frozen` layers."""

    attacked: Model
    fitted: FittedNetwork
    problems: tuple[Problem, ...]
    attack_steps: int
    clean_share: float
    trades: float
    focus: float
    bfloat16: bool
    frozen: tuple[nn.Module, ...]

    def __call__(self, x: Tensor, labels: Tensor, number: int, budget_share: float) -> Tensor:
        """Update the weights on a batch (N, C, H, W) with class indices or soft labels, and return the loss."""
        estimator = self.fitted.estimator
        estimator.model.eval()
        self.attacked.refresh(len(x))
        with eagerly():
            avoided = self.attacked.scores(x, "steer").softmax(1) if self.trades else labels
            x_adv, attacked = self._attack(x, avoided, number, budget_share)
        estimator.model.train()
        for layer in self.frozen:
            layer.eval()
        buffers = [(buffer, buffer.clone()) for buffer in estimator.model.buffers()]
        criterion = loss_on_logits(estimator.loss)
        if self.trades:
            x, x_adv, labels = self._prepare_pairs(x, x_adv, labels)
            clean = self._logits(x)
            loss = criterion(clean, labels) + self.trades * divergence(clean, self._logits(x_adv))
        else:
            x_adv, labels = self.fitted.prepare(x_adv, labels)
            logits = self._logits(x_adv)
            loss = criterion(focused(logits, labels, attacked, self.focus) if self.focus else logits, labels)
        estimator.optimizer.zero_grad()
        loss.backward()
        slopes = [weight.grad for weight in estimator.model.parameters() if weight.grad is not None]
        if not (loss + get_total_norm(slopes, torch.inf).to(loss.device)).isfinite():
            for buffer, before in buffers:
                buffer.copy_(before)
            raise FloatingPointError(
                f"The loss or its gradient is not finite in batch {number + 1} of training, which was not applied. "
                "Lower the learning rate, and check `augment`."
            )
        estimator.optimizer.step()
        return loss.detach()

    def _logits(self, prepared: Tensor) -> Tensor:
        with torch.autocast(prepared.device.type, torch.bfloat16, enabled=self.bfloat16):
            return self.fitted.logits(prepared, self.fitted.channels_last)

    def _prepare_pairs(self, x: Tensor, x_adv: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Fit-time defences make the same draws for both, so that the divergence compares an image with itself."""
        key, prepared = int(torch.randint(2**62, (), device="cpu")), []
        for images in (x, x_adv):
            with seeded(x.device, key):
                prepared.append(self.fitted.prepare(images, labels))
        (x, labels), (x_adv, again) = prepared
        if labels is not again and not torch.equal(labels, again):
            raise ValueError(
                "`trades` needs a fit-time defence to treat clean and attacked images alike, but it gave them "
                "different labels. Make it draw from the global generator of NumPy or PyTorch."
            )
        return x, x_adv, labels

    def _attack(self, x: Tensor, avoided: Tensor, number: int, budget_share: float) -> tuple[Tensor, Tensor]:
        """The batch with its share of attacked images, and which those are.

        :param avoided: What to move the predictions away from: class indices, or a distribution for each image.
        """
        # Counting from the start of the run gives small batches the right shares too.
        clean = int(self.clean_share * len(x) * (number + 1)) - int(self.clean_share * len(x) * number)
        order = torch.randperm(len(x), device=x.device)
        x_adv, attacked, soft = x.clone(), torch.zeros_like(order, dtype=torch.bool), avoided.ndim > 1
        labels, descent = (avoided.argmax(1), DivergentDescent) if soft else (avoided, FixedDescent)
        for turn, rows in enumerate(order[clean:].tensor_split(len(self.problems)), start=number):
            problem = self.problems[turn % len(self.problems)]
            if len(rows) == 0 or not problem.space.stages:
                continue
            attacked.index_fill_(0, rows, True)
            seeds = torch.randint(2**62, rows.shape, device=x.device)
            images = Images(rows, x[rows], labels[rows], seeds, rows < 0, None, avoided[rows] if soft else None)
            track = plain.fixed(descent(problem, self.attack_steps, share=budget_share, trust_last=True))
            self.attacked.batch_size, classes = len(rows), self.fitted.estimator.nb_classes
            for done, outcome in engine.run(self.attacked, problem, [track], [engine.unseen(problem, images, classes)]):
                x_adv[done.number] = problem.space.render(done.x, together(outcome.point), None).image
        return x_adv, attacked

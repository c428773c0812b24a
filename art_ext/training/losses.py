"""What the weight update lowers."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div

Loss = Callable[[Tensor, Tensor], Tensor]
HOPELESS = 7.0
"""Cross-entropies above this count alike. Without it, one image would carry a whole batch of an undefended model."""


def loss_on_logits(loss: object) -> Loss:
    """The estimator's loss as a function of logits and of class indices or soft labels, whatever the last layer."""
    if isinstance(loss, nn.BCELoss | nn.BCEWithLogitsLoss) and not list(loss.buffers()):
        return cross_entropy
    if not isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss):
        raise TypeError(
            f"Training cannot use the estimator's loss, {loss!r}. Give it CrossEntropyLoss, NLLLoss, or an "
            "unweighted BCELoss or BCEWithLogitsLoss."
        )

    def criterion(logits: Tensor, labels: Tensor) -> Tensor:
        if isinstance(loss, nn.NLLLoss) and labels.ndim > 1:
            return cross_entropy(logits, labels, loss.weight, reduction=loss.reduction).mean()
        return loss(logits.log_softmax(1), labels).mean()

    return criterion


def focused(logits: Tensor, labels: Tensor, attacked: Tensor, focus: float) -> Tensor:
    """The same logits, whose gradient favours the attacked images that the model has a chance with.

    Each counts in proportion to its label's probability to the power `focus`, and together they count as before.
    """
    if len(attacked) != len(logits):  # A fit-time defence has added or dropped images.
        attacked = attacked.any().expand(len(logits))
    fixed = logits.detach()
    losses = cross_entropy(fixed, labels, reduction="none").clamp(max=HOPELESS)
    scores = (-focus * losses).masked_fill(~attacked, -torch.inf)
    weights = torch.where(attacked, scores.softmax(0) * attacked.sum(), 1)
    return fixed + weights[:, None] * (logits - fixed)


def divergence(clean: Tensor, attacked: Tensor) -> Tensor:
    """KL(clean ‖ attacked) from logits, averaged over the batch. Its gradient reaches both."""
    return kl_div(attacked.log_softmax(1), clean.log_softmax(1), reduction="batchmean", log_target=True)

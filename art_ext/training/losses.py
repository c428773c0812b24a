"""What the weight update lowers."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div

Loss = Callable[[Tensor, Tensor], Tensor]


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


def divergence(clean: Tensor, attacked: Tensor) -> Tensor:
    """KL(clean ‖ attacked) from logits, averaged over the batch. Its gradient reaches both."""
    return kl_div(attacked.log_softmax(1), clean.log_softmax(1), reduction="batchmean", log_target=True)

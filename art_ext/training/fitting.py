"""The classifier as ART's `fit` sees it: behind its fit-time defences, and in train mode."""

from typing import Any

import numpy as np
import torch
from art.defences.preprocessor.preprocessor import PreprocessorPyTorch
from art.estimators.classification import PyTorchClassifier
from art.preprocessing.standardisation_mean_std import StandardisationMeanStd, StandardisationMeanStdPyTorch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from art_ext.estimator import Network, borrowed, out_of_memory
from art_ext.image_format import ImageFormat


class FittedNetwork(Network):
    """Its `logits` take what `prepare` gives, since a fit-time defence may change the labels and their number.

    :param channels_last: Whether to try that memory format.
    """

    def __init__(
        self, estimator: PyTorchClassifier, image_format: ImageFormat, sample: np.ndarray, channels_last: bool
    ) -> None:
        super().__init__(estimator, image_format, sample, fitting=True)
        self._operations = [step for step in estimator.preprocessing_operations if step.apply_fit]
        self.sample = self.prepare(self.sample, self.sample.new_zeros(len(sample), dtype=torch.long))[0][:2]
        with borrowed(estimator), torch.no_grad():
            estimator.model.train()
            self._check_train_mode()
            self.channels_last = channels_last and self._takes_channels_last()

    @torch.no_grad()
    def prepare(self, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The model's inputs and labels, from images (N, C, H, W) with class indices or soft labels."""
        x = self.image_format.outward(x)
        for operation, step in zip(self._operations, self._steps, strict=True):
            if type(operation) in (StandardisationMeanStd, StandardisationMeanStdPyTorch):
                x = step(x)
            else:
                x, labels = self._defended(operation, x, labels)
        return x, labels

    def _defended(self, defence: Any, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        rows = labels if labels.ndim > 1 else one_hot(labels, self.estimator.nb_classes).float()
        # Copies, since a defence may work in place.
        given = [values.clone(memory_format=torch.contiguous_format) for values in (x, rows)]
        if isinstance(defence, PreprocessorPyTorch):
            x, changed = defence.forward(*given)
        else:
            images, returned = defence(*(values.numpy(force=True) for values in given))
            x, changed = self._uploaded(images), None if returned is None else self._uploaded(returned)
        rows = rows if changed is None else changed.float()
        if len(rows) != len(x):
            raise ValueError(
                f"The defence {type(defence).__name__} returns {len(x)} images with {len(rows)} labels. Make it "
                "return a label for each image."
            )
        if rows.ndim == 1:
            return x, rows.long()
        # As in ART, one-hot rows become indices, for which a loss normalises its class weights.
        return x, rows.argmax(1) if ((rows == 0) | (rows == 1)).all() else rows

    def _uploaded(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32, order="C")).to(self.device)

    def _preprocessed(self, x: Tensor) -> Tensor:
        return x

    def _check_train_mode(self) -> None:
        """Also finds how to read the outputs, which may be logits here and probabilities in eval mode."""
        try:
            _ = self.outputs
        except (TypeError, ValueError, RuntimeError) as error:
            if out_of_memory(error):
                raise
            if "more than 1 value per channel" in str(error):
                raise ValueError("Batch norm cannot train on one image. Use a `batch_size` of two or more.") from error
            raise (TypeError if isinstance(error, TypeError) else ValueError)(
                "In train mode the model does not give one tensor of scores, as it does in eval mode. Switch off any "
                "auxiliary outputs, or wrap it in a module that returns only the logits in both modes. "
                f"The cause: {error}"
            ) from error

    def _takes_channels_last(self) -> bool:
        try:
            self.logits(self.sample, True)
        except RuntimeError as error:
            if out_of_memory(error):
                raise
            return False
        return True


def frozen_layers(model: nn.Module) -> tuple[nn.Module, ...]:
    """Norms whose weights are frozen, and layers that were put in eval mode inside a module in train mode."""

    def is_frozen(layer: nn.Module, parent: nn.Module) -> bool:
        weights = list(layer.parameters())
        is_fixed = hasattr(layer, "running_mean") and bool(weights) and not any(w.requires_grad for w in weights)
        return is_fixed or (parent.training and not layer.training and next(layer.children(), None) is None)

    return tuple(layer for parent in model.modules() for layer in parent.children() if is_frozen(layer, parent))

"""An ART classifier as a differentiable function of (N, C, H, W) images."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from art.estimators.certification.derandomized_smoothing.derandomized import DeRandomizedSmoothingMixin
from art.estimators.certification.randomized_smoothing.randomized_smoothing import RandomizedSmoothingMixin
from art.estimators.classification import PyTorchClassifier
from art.preprocessing.expectation_over_transformation.pytorch import EoTPyTorch
from torch import Tensor

from art_ext.estimator.outputs import Outputs
from art_ext.estimator.preprocessing import differentiable
from art_ext.inputs import as_array, layout_of
from art_ext.layout import Layout


def check_estimator(estimator: object) -> None:
    if not isinstance(estimator, PyTorchClassifier):
        raise TypeError(
            f"The estimator is a {type(estimator).__name__}, but gradients are taken through PyTorch. "
            "Wrap the model in art.estimators.classification.PyTorchClassifier."
        )
    if isinstance(estimator, RandomizedSmoothingMixin | DeRandomizedSmoothingMixin):
        raise TypeError(
            "A smoothed classifier predicts by a vote that its forward pass does not show, so the attack would "
            "see another model. Use a PyTorchClassifier with the noise as an EoT preprocessing step."
        )
    if estimator.use_amp:
        raise ValueError("`use_amp` works only inside ART's own gradients. Build the estimator without it.")


def default_batch_size(device: torch.device, image_shape: tuple[int, ...]) -> int:
    """A CPU is fastest while activations fit its cache; a GPU needs large batches to be busy at all."""
    pixels = math.prod(image_shape[1:])
    return max(1, min(64, 2**19 // pixels) if device.type == "cpu" else min(1024, 2**21 // pixels))


class Model:
    """The classifier with its preprocessing, for images like `sample`. Use it inside `borrowed`.

    :param fitting: Use the preprocessing meant for training instead of that for prediction.
    """

    def __init__(self, estimator: PyTorchClassifier, layout: Layout, sample: np.ndarray, fitting: bool = False) -> None:
        self.estimator, self.layout, self.device = estimator, layout, estimator.device
        self._sample = sample
        chain = estimator.preprocessing_operations
        operations = [step for step in chain if (step.apply_fit if fitting else step.apply_predict)]
        self._steps = [differentiable(step) for step in operations]
        self.averages_noise = any(isinstance(step, EoTPyTorch) for step in operations)
        self._channels_last = False

    @contextmanager
    def borrowed(self, batch_size: int) -> Iterator[None]:
        """Eval mode with gradients on and autocast off; afterwards each module's mode is as it was."""
        modes = [(module, module.training) for module in self.estimator._model.modules()]
        try:
            self.estimator._model.eval()
            with (
                torch.inference_mode(False),
                torch.enable_grad(),
                torch.autocast(self.device.type, enabled=False),
            ):
                yield
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
                raise torch.OutOfMemoryError(
                    f"Out of memory on {self.device} with batch_size={batch_size}. Pass a smaller `batch_size`."
                ) from error
            raise
        finally:
            for module, training in modes:
                module.training = training

    def forward(self, x: Tensor, channels_last: bool = False) -> Tensor:
        """The model's own outputs, as `predict` gets them before postprocessing."""
        x = self.layout.outward(x).contiguous()
        for step in self._steps:
            x = step(x)
        if channels_last:
            x = x.contiguous(memory_format=torch.channels_last)
        # A model that works in place must not reach the search's own tensors.
        return self.estimator._model(x.clone())[-1]

    def scores(self, x: Tensor) -> Tensor:
        """Logits (N, classes), averaged over an EoT step's samples."""
        logits = self._outputs.logits(lambda batch: self.forward(batch, self._channels_last), x)
        if len(logits) != len(x):
            logits = logits.view(len(x), -1, logits.shape[1]).mean(1)
        if x.requires_grad and not logits.requires_grad:
            logits = logits + 0 * x.sum((1, 2, 3))[:, None]  # A cut graph counts as a zero gradient.
        return logits.to(x.dtype)

    def prepare(self) -> None:
        """Try the model on the sample, to refuse one that cannot score it and to find how best to call it."""
        try:
            scores = self._repeats[0]
        except RuntimeError as error:
            if self.layout.shape == tuple(self.estimator.input_shape):
                raise
            raise ValueError(
                f"The model fails on images of shape {self.layout.shape}; its `input_shape` is "
                f"{self.estimator.input_shape}. Resize `x` to that."
            ) from error
        if scores.shape[1] != self.estimator.nb_classes:
            raise ValueError(
                f"The model scores {scores.shape[1]} classes but `nb_classes` is {self.estimator.nb_classes}. "
                "Correct the estimator's `nb_classes`."
            )
        self._channels_last = self._takes_channels_last()

    @cached_property
    def noisy(self) -> bool:
        """Whether the same image gets different scores from call to call."""
        return self.averages_noise or not all(_agree(self._repeats[0], other) for other in self._repeats[1:])

    @property
    def rounding(self) -> float:
        """How far another batch size may move a margin, as a fraction of the spread of the logits."""
        tf32 = self.device.type == "cuda" and "tf32" in (
            torch.backends.cudnn.conv.fp32_precision,  # type: ignore[attr-defined]
            torch.backends.cuda.matmul.fp32_precision,
        )
        return 2e-3 if tf32 else 5e-5

    @cached_property
    def _probe(self) -> Tensor:
        return self.layout.load(self._sample, self.device)

    @cached_property
    def _outputs(self) -> Outputs:
        return Outputs.of(self.forward, self._probe, self.estimator.loss)

    @cached_property
    def _repeats(self) -> list[Tensor]:
        with torch.no_grad():
            return [self._outputs.logits(self.forward, self._probe) for _ in range(3)]

    def _takes_channels_last(self) -> bool:
        """That memory format makes CPU convolutions much faster, but breaks models that call `.view`."""
        if self.device.type != "cpu" or len(self.layout.shape) != 3 or not self.layout.channels_first:
            return False
        try:
            with torch.no_grad():
                return _agree(self._repeats[0], self._outputs.logits(lambda x: self.forward(x, True), self._probe))
        except Exception:
            return False

    def predict(self, x: np.ndarray, batch_size: int) -> np.ndarray:
        """The labels that the estimator's `predict` gives images in the caller's layout."""
        labels = np.empty(len(x), np.int64)
        for start in range(0, len(x), batch_size):
            batch = np.array(x[start : start + batch_size], np.float32, order="C")
            outputs = self._predictions(batch)
            outputs = outputs.reshape(len(batch), -1, outputs.shape[-1]).mean(1)
            if np.isnan(outputs).any():
                raise ValueError("The model returns NaN for some images. Check its weights and preprocessing.")
            if outputs.shape[1] == 1:
                labels[start : start + batch_size] = outputs[:, 0] > (0.5 if self._outputs.probabilities else 0)
            else:
                labels[start : start + batch_size] = outputs.argmax(1)
        return labels

    def _predictions(self, batch: np.ndarray) -> np.ndarray:
        try:
            with torch.device("cpu"):  # ART's DataLoader makes tensors on the default device.
                return self.estimator.predict(batch, batch_size=len(batch))
        except RuntimeError:
            if self.estimator.all_framework_preprocessing:
                raise
        # ART hands the model a NumPy defence's output uncast, and FeatureSqueezing returns float64.
        with torch.no_grad():
            outputs = self.forward(self.layout.load(batch, self.device)).numpy(force=True)
        return self.estimator._apply_postprocessing(outputs.reshape(len(outputs), -1), fit=False)


def _agree(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= 1e-4 * first.abs().max()) or bool(first.isnan().any())


def _model_for(classifier: PyTorchClassifier, images: np.ndarray, batch_size: int | None) -> tuple[Model, int]:
    layout = layout_of(images, classifier)
    batch_size = batch_size or default_batch_size(classifier.device, layout.image_shape)
    return Model(classifier, layout, images[: min(2, batch_size)]), batch_size


def borrowed(classifier: PyTorchClassifier) -> Any:
    """Eval mode with gradients on and autocast off; afterwards the model is as it was."""
    return Model(classifier, Layout((), True), np.empty(0)).borrowed(0)


def predict_labels(classifier: PyTorchClassifier, x: Any, batch_size: int | None = None) -> np.ndarray:
    """Class indices by `classifier.predict`, for any form of output, leaving the model's modes as they were."""
    model, batch_size = _model_for(classifier, as_array(x), batch_size)
    with model.borrowed(batch_size):
        return model.predict(as_array(x), batch_size)


def predict_scores(classifier: PyTorchClassifier, x: Any, batch_size: int | None = None) -> np.ndarray:
    """The outputs of `classifier.predict`, (N, outputs), averaged over an EoT step's samples."""
    images = np.array(as_array(x), np.float32)
    model, batch_size = _model_for(classifier, images, batch_size)
    with model.borrowed(batch_size):
        parts = [(len(b), model._predictions(b)) for b in np.split(images, range(batch_size, len(images), batch_size))]
    return np.concatenate([scores.reshape(count, -1, scores.shape[-1]).mean(1) for count, scores in parts])


def is_random(classifier: PyTorchClassifier, x: Any, batch_size: int | None = None) -> bool:
    """Whether images like `x` get different scores from call to call."""
    model, batch_size = _model_for(classifier, as_array(x), batch_size)
    with model.borrowed(batch_size):
        return model.noisy

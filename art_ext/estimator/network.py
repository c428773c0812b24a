"""An ART classifier as a function of (N, C, H, W) images, and its predictions."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier
from art.preprocessing.expectation_over_transformation.pytorch import EoTPyTorch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from art_ext.estimator.lending import borrowed, default_batch_size, out_of_memory, setting
from art_ext.estimator.outputs import SWITCHED_OFF, Outputs
from art_ext.estimator.preprocessing import differentiable
from art_ext.goals import spread
from art_ext.image_format import ImageFormat
from art_ext.inputs import as_array, format_of
from art_ext.randomness import seeded

Rewrite = Callable[[], AbstractContextManager[Any]]
"""Makes a context in which the model's operations are replaced by others."""
Loss = Callable[[Tensor], Tensor]
ROUNDING, TF32_ROUNDING, QUANTISED_ROUNDING = 5e-5, 2e-3, 1e-2


class Network:
    """The classifier with its preprocessing, for images like the one or two in `sample`. Use it inside `borrowed`.

    :param fitting: Use the preprocessing meant for training instead of that for prediction.
    """

    def __init__(
        self, estimator: PyTorchClassifier, image_format: ImageFormat, sample: np.ndarray, fitting: bool = False
    ) -> None:
        self.estimator, self.image_format, self.device = estimator, image_format, estimator.device
        self.module = estimator._model
        self.sample = image_format.load(sample, self.device)
        steps = estimator.preprocessing_operations
        operations = [step for step in steps if (step.apply_fit if fitting else step.apply_predict)]
        self._steps = [differentiable(step) for step in operations]
        self.averages_noise = any(isinstance(step, EoTPyTorch) for step in operations)
        self.recurrent = [part for part in self.module.modules() if isinstance(part, torch.nn.RNNBase)]
        self.weight_type = next((p.dtype for p in self.module.parameters() if p.is_floating_point()), torch.float32)

    def forward(self, x: Tensor, channels_last: bool = False, *rewrites: Rewrite) -> Tensor:
        """The model's own outputs, (N, outputs), as `predict` gets them before postprocessing."""
        x = self._preprocessed(x)
        layout = torch.channels_last if channels_last and x.ndim == 4 else torch.contiguous_format
        # A model that works in place must not reach the attack's own tensors.
        x = x.to(self.input_type, copy=True, memory_format=layout)
        with ExitStack() as stack:
            for rewrite in rewrites:
                stack.enter_context(rewrite())
            output = self.module(x)[-1]
        if not isinstance(output, Tensor):
            raise TypeError(
                f"The model, a {type(self.estimator.model).__name__}, returns a {type(output).__name__} where ART "
                "needs a tensor of scores. Wrap it with `art_ext.models.torch_classifier`, or in a module that "
                "returns only the logits."
            )
        return output.reshape(len(x), -1).float()

    def logits(self, x: Tensor, channels_last: bool = False, *rewrites: Rewrite) -> Tensor:
        """(N, classes), averaged over an EoT step's samples."""
        return self._averaged(
            self.outputs.logits(lambda batch: self.forward(batch, channels_last, *rewrites), x), len(x)
        )

    def differentiate(self, logits: Loss, images: Tensor, loss: Loss, reentrant: bool) -> tuple[Tensor, Tensor]:
        """The `logits` of the images, and the gradient of their loss in the images. The weights' is left alone."""
        images = images.detach().requires_grad_()
        # cuDNN differentiates a recurrent layer only in training mode, which without dropout is the same function.
        with (
            setting(self.recurrent, "training", True),
            setting(self.recurrent, "dropout", 0.0),
            setting(self.module.parameters() if reentrant else (), "requires_grad", False),
        ):
            if (scores := logits(images)).requires_grad:
                loss(scores).sum().backward(inputs=None if reentrant else [images])
        return scores.detach(), torch.zeros_like(images) if images.grad is None else images.grad

    def _preprocessed(self, x: Tensor) -> Tensor:
        x = self.image_format.outward(x)
        for step in self._steps:
            x = step(x.contiguous())
        return x

    @staticmethod
    def _averaged(scores: Tensor, count: int) -> Tensor:
        return scores if len(scores) == count else scores.view(count, -1, scores.shape[1]).mean(1)

    @cached_property
    def input_type(self) -> torch.dtype:
        """float32, as ART passes it, unless the model takes only the type of its weights."""
        try:
            if self.weight_type != torch.float32:
                with torch.no_grad():
                    self.module(self._preprocessed(self.sample).clone())
        except RuntimeError as error:
            if out_of_memory(error):
                raise
            return self.weight_type
        return torch.float32

    @cached_property
    def _first_look(self) -> tuple[Outputs, Tensor]:
        try:
            outputs, logits = Outputs.of(self.forward, self.sample, self.estimator.loss)
        except RuntimeError as error:
            if self.image_format.shape == tuple(self.estimator.input_shape) or out_of_memory(error):
                raise
            raise ValueError(
                f"The model fails on images of shape {self.image_format.shape}; its `input_shape` is "
                f"{self.estimator.input_shape}. Resize `x` to that."
            ) from error
        if logits.shape[1] != self.estimator.nb_classes:
            raise ValueError(
                f"The model scores {logits.shape[1]} classes but `nb_classes` is {self.estimator.nb_classes}. "
                "Correct the estimator's `nb_classes`."
            )
        check_numbers(logits.numpy(force=True))
        return outputs, self._averaged(logits, len(self.sample))

    @property
    def outputs(self) -> Outputs:
        return self._first_look[0]

    @property
    def sample_logits(self) -> Tensor:
        return self._first_look[1]

    @cached_property
    def rounding(self) -> float:
        """How far another batch size may move a margin, as a share of the spread of the logits."""
        # Dynamic quantisation takes its scale from the whole batch.
        if any(".quantized.dynamic." in type(part).__module__ for part in self.module.modules()):
            return QUANTISED_ROUNDING
        if self.device.type == "cuda" and self.weight_type == torch.float32:
            capability = torch.cuda.get_device_capability(self.device)
            return TF32_ROUNDING if uses_tf32(self.module, capability) else ROUNDING
        return max(ROUNDING, torch.finfo(self.weight_type).eps)

    def agree(self, first: Tensor, second: Tensor, share: float = 0.0) -> bool:
        """Whether two sets of logits differ by no more than rounding, or than a `share` of their spread."""
        return not answers_vary([first, second], max(share, 4 * self.rounding))

    @cached_property
    def noisy(self) -> bool:
        """Whether the same image gets different scores from call to call."""
        answers = chain([self.sample_logits], (self.logits(self.sample) for _ in range(2)))
        with torch.no_grad():
            return self.averages_noise or answers_vary(answers, 4 * self.rounding)

    @property
    def twins(self) -> Tensor:
        """The sample with its first image in every row."""
        return self.sample[:1].repeat(len(self.sample), 1, 1, 1)

    def checksum(self, buffers: bool = False) -> int:
        """The sum of the weights' bit patterns. Integers add up exactly, so it is the same on any device."""
        integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
        tensors = chain(self.module.parameters(), self.module.buffers() if buffers else ())
        weights = [p.detach() for p in tensors if p.is_floating_point() and p.layout == torch.strided]
        patterns = [weight.view(integers[weight.itemsize]) for weight in weights]
        sums = [bits.sum(dtype=bits.dtype).to(self.device, torch.int64) for bits in patterns]
        return int(torch.stack(sums).sum()) if sums else 0

    def check_batch_norms(self) -> None:
        for module in self.module.modules():
            if isinstance(module, _BatchNorm) and (module.running_mean is None or module.training):
                raise _batch_error(f"its {type(module).__name__} uses the batch's own statistics in eval mode")

    def check_images_are_apart(self) -> None:
        def first_row(images: Tensor) -> Tensor:
            with torch.no_grad(), seeded(self.device, 0):
                return self.logits(images)[:1]

        assert self.outputs  # Found first, since that too draws random numbers.
        beside_other, beside_twin, again = map(first_row, (self.sample, self.twins, self.twins))
        if not self.averages_noise and self.agree(beside_twin, again) and not self.agree(beside_twin, beside_other):
            raise _batch_error("an image scores differently beside another one")

    @property
    def is_predict(self) -> bool:
        """Whether the estimator's `predict` is sure to rank the classes as `logits` does."""
        estimator = self.estimator
        is_arts = getattr(estimator.predict, "__func__", None) is PyTorchClassifier.predict
        return is_arts and not estimator.postprocessing_defences and self.outputs == Outputs(probabilities=False)

    def predict_scores(self, x: np.ndarray, batch_size: int) -> np.ndarray:
        """The outputs of the estimator's `predict` for images in the caller's layout, averaged over EoT samples."""
        parts = []
        for start in range(0, len(x), batch_size):
            batch = np.array(x[start : start + batch_size], np.float32, order="C")
            scores = self._predict(batch)
            parts.append(scores.reshape(len(batch), -1, scores.shape[-1]).mean(1))
        return np.concatenate(parts) if parts else np.empty((0, self.estimator.nb_classes), np.float32)

    def predict_labels(self, x: np.ndarray, batch_size: int) -> np.ndarray:
        scores = self.predict_scores(x, batch_size)
        check_numbers(scores)
        if scores.shape[1] == 1:
            return np.int64(scores[:, 0] > (0.5 if self.outputs.probabilities else 0))  # type: ignore[return-value]
        return scores.argmax(1)

    def _predict(self, batch: np.ndarray) -> np.ndarray:
        try:
            with torch.device("cpu"):  # ART's DataLoader makes tensors on the default device.
                scores = self.estimator.predict(batch, batch_size=len(batch))
        except (RuntimeError, TypeError, AttributeError) as error:
            if out_of_memory(error):
                raise
        else:
            # ART takes the squeezed scores of a single image for one score each of many.
            return (
                scores.T
                if len(batch) == 1 and scores.shape == (self.estimator.nb_classes, 1) and not self.averages_noise
                else scores
            )
        # ART casts neither a NumPy defence's output nor its input to the type of the model's weights.
        with torch.no_grad():
            scores = self.forward(self.image_format.load(batch, self.device)).numpy(force=True)
        return self.estimator._apply_postprocessing(scores, fit=False)


def answers_vary(answers: Iterable[Tensor], share: float, floor: float = 0.0) -> bool:
    """Whether any scores of some images depart from the first by more than a `share` of their spread and size."""
    finite = (scores.clamp(min=SWITCHED_OFF) for scores in answers)
    first = next(finite)
    allowed = floor + share * (first.abs() + (spread(first)[:, None] if first.shape[1] > 1 else 0))
    return not all(bool(((first - scores).abs() <= allowed).all()) for scores in finite)


def uses_tf32(module: torch.nn.Module, capability: tuple[int, int]) -> bool:
    """Whether a CUDA device of that compute capability rounds this float32 module's products to 10 bits."""
    cudnn: Any = torch.backends.cudnn
    flags = {
        torch.nn.Module: torch.backends.cuda.matmul,
        torch.nn.modules.conv._ConvNd: cudnn.conv,
        torch.nn.RNNBase: cudnn.rnn,
    }
    parts = list(module.modules())
    # A scripted module does not show what it is made of.
    hidden = any(isinstance(part, torch.jit.ScriptModule | torch.fx.GraphModule) for part in parts)
    used = [flag for kind, flag in flags.items() if hidden or any(isinstance(part, kind) for part in parts)]
    return capability >= (8, 0) and any(flag.fp32_precision == "tf32" for flag in used)


def _batch_error(cause: str) -> ValueError:
    return ValueError(
        f"The model's scores for an image depend on the rest of the batch: {cause}. Accuracy would then change with "
        "`batch_size`. Give batch norm running statistics, or make the model treat each image by itself."
    )


def check_numbers(scores: np.ndarray) -> None:
    if np.isnan(scores).any():
        raise ValueError("The model returns NaN for some images. Check its weights and preprocessing.")


def _network_for(classifier: PyTorchClassifier, images: np.ndarray, batch_size: int | None) -> tuple[Network, int]:
    image_format = format_of(images, classifier)
    batch_size = batch_size or default_batch_size(classifier.device, image_format.image_shape)
    return Network(classifier, image_format, images[: min(2, batch_size)]), batch_size


def predict_labels(classifier: PyTorchClassifier, x: Any, batch_size: int | None = None) -> np.ndarray:
    """Class indices by `classifier.predict`, for any form of output, leaving the model as it was."""
    with borrowed(classifier):
        network, batch_size = _network_for(classifier, images := as_array(x), batch_size)
        return network.predict_labels(images, batch_size)


def predict_scores(classifier: PyTorchClassifier, x: Any, batch_size: int | None = None) -> np.ndarray:
    """The outputs of `classifier.predict`, (N, outputs), averaged over an EoT step's samples."""
    with borrowed(classifier):
        network, batch_size = _network_for(classifier, images := as_array(x), batch_size)
        return network.predict_scores(images, batch_size)


def check_batch_independence(classifier: PyTorchClassifier, x: Any, batch_size: int | None = None) -> None:
    """Refuse a model whose scores for images like `x` depend on the rest of the batch."""
    with borrowed(classifier):
        network = _network_for(classifier, as_array(x), batch_size)[0]
        network.check_batch_norms()
        network.check_images_are_apart()

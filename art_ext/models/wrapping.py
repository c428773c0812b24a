"""A user's own module as an ART classifier on [0, 1] images."""

import operator
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier
from torch import Tensor, nn

from art_ext.data.classes import Synonyms, number_classes
from art_ext.data.publishers import Pipeline, classes_of, is_published, pipeline_of
from art_ext.image_format import ImageFormat

IMAGENET_NORMALISATION = tuple(np.array([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)], np.float32))


class ShapeError(ValueError):
    """A module does not take images of the shape that it was given."""


class _Scores(nn.Module):
    """Normalises inside the model, so that a library that is handed ``classifier.model`` attacks the same network."""

    mean: Tensor
    std: Tensor
    subset: Tensor | None

    def __init__(self, network: nn.Module, mean: Tensor, std: Tensor, output: str | int | None, bgr: bool) -> None:
        super().__init__()
        self.network, self.output, self.bgr = network, output, bgr
        self.register_buffer("mean", mean)
        self.register_buffer("std", std)
        self.register_buffer("subset", None)

    def forward(self, x: Tensor) -> Tensor:
        returned = self.network(((x.flip(1) if self.bgr else x) - self.mean) / self.std)
        scores = _scores_in(returned if self.output is None else returned[self.output])
        return scores if self.subset is None else scores.index_select(-1, self.subset)


def _scores_in(output: Any) -> Tensor:
    """The ``logits`` of an object or a dict, a dict's only entry, or the first of a tuple."""
    if isinstance(output, Tensor):
        return output
    if hasattr(output, "logits"):
        return output.logits
    if isinstance(output, tuple | list):
        return _scores_in(output[0])
    names = list(output) if isinstance(output, Mapping) else []
    chosen = [name for name in ("logits", "out", "output", "scores") if name in names][:1] or names
    if len(chosen) != 1:
        raise ValueError(
            f"The model returns a {type(output).__name__} with the keys {names} and no `logits`. Name the "
            "class scores with `output=`."
        )
    return _scores_in(output[chosen[0]])


def torch_classifier(
    model: nn.Module,
    input_shape: Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    *,
    output: str | int | None = None,
    subset: Sequence[int | str] | None = None,
    **options: Any,
) -> PyTorchClassifier:
    """Wrap a module as a classifier of images in [0, 1], in eval mode, on the GPU if there is one.

    :param model: Returns scores (N, classes): bare, as ``.logits``, in a dict, or first in a tuple.
    :param input_shape: (C, H, W), or (H, W, C) with ``channels_first=False``. By default the publisher's.
    :param mean: With ``std``, the normalisation that the model expects: one number, or one per channel. By default
        the publisher's for a timm or Hugging Face model, and none for any other.
    :param output: The key or index of the scores, where they are elsewhere in what the model returns.
    :param subset: Keep only these of the model's classes, in this order: indices or, where it has them, names.
    :param options: For ART's ``PyTorchClassifier``, such as ``optimizer`` or ``preprocessing_defences``.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"`model` must be a torch.nn.Module, got a {type(model).__name__}.")
    unstated, pipeline = mean is None and std is None and "preprocessing" not in options, None
    if np.array(input_shape).shape != (3,) and not (input_shape is None and is_published(model)):
        raise ValueError(f"`input_shape` must be (channels, height, width), got {input_shape!r}.")
    try:
        pipeline = pipeline_of(model, input_shape) if is_published(model) else None
    except OSError as error:
        if unstated or input_shape is None:
            raise ValueError(
                f"The model's image processor is missing. Pass `input_shape`, `mean` and `std`. {error}"
            ) from error
    shape = tuple(pipeline.shape if pipeline and input_shape is None else np.ravel(np.array(input_shape)).tolist())
    layout = ImageFormat(shape, options.get("channels_first", True))
    constants = (
        _constants(pipeline.mean, pipeline.std, layout) if pipeline and unstated else _constants(mean, std, layout)
    )
    device = next((weight.device for weight in model.parameters()), torch.device("cpu"))
    scored = _Scores(model, *constants, output, bool(pipeline and unstated and pipeline.bgr))
    try:
        scored.to(device).eval()
    except NotImplementedError as error:
        raise TypeError("ART cannot put a model from `torch.export` in eval mode. Pass the module itself.") from error
    count = _count_outputs(scored, shape, unstated and not pipeline)
    synonyms = classes_of(model, count)
    if subset is not None:
        kept = _chosen(subset, synonyms, count)
        scored.subset, count = torch.tensor(kept, device=device), len(kept)
        synonyms = synonyms and tuple(synonyms[label] for label in kept)
    options = {"loss": nn.CrossEntropyLoss() if count > 1 else nn.BCEWithLogitsLoss()} | options
    return wrapped(
        scored, shape, max(2, count), pipeline if pipeline and pipeline.shape == shape else None, synonyms, **options
    )


def wrapped(
    model: nn.Module,
    shape: Sequence[int],
    nb_classes: int,
    pipeline: Pipeline | None = None,
    synonyms: Synonyms | None = None,
    **options: Any,
) -> PyTorchClassifier:
    """The `pipeline` and the classes' `synonyms` go with the classifier, for ``image_folder(like=)``."""
    options = {"loss": nn.CrossEntropyLoss(), "clip_values": (0.0, 1.0)} | options
    classifier: Any = PyTorchClassifier(model, input_shape=tuple(shape), nb_classes=nb_classes, **options)
    classifier.pipeline, classifier.synonyms = pipeline, synonyms
    model.eval()
    return classifier


def _constants(mean: Any, std: Any, layout: ImageFormat) -> tuple[Tensor, Tensor]:
    """The mean and the deviation, shaped to broadcast against images."""
    given = (0.0 if mean is None else mean, 1.0 if std is None else std)
    shift, scale = (torch.as_tensor(v, dtype=torch.float32, device="cpu").reshape(1, -1, 1, 1) for v in given)
    if not {shift.numel(), scale.numel()} <= {1, layout.image_shape[0]} or (scale <= 0).any() or shift.abs().max() > 1:
        raise ShapeError(
            f"`mean` and `std` are for images in [0, 1] of shape {layout.shape}: pass one number each or one per "
            f"channel, with `std` above 0. Got {mean!r} and {std!r}."
        )
    return layout.outward(shift)[0], layout.outward(scale)[0]


def _count_outputs(scored: _Scores, shape: tuple[int, ...], unnormalised: bool) -> int:
    image = torch.full((1, *shape), 0.4, device=scored.mean.device)

    def refuse_raw_pixels(part: nn.Module, inputs: tuple[Any, ...]) -> None:
        if inputs and isinstance(inputs[0], Tensor) and bool((inputs[0] == 0.4).all()):
            raise ValueError(
                f"The model passes pixels in [0, 1] straight to a {type(part).__name__}, whose publisher normalises "
                "them. Pass the `mean` and `std` that it was trained with, or mean=0 for none."
            )

    with ExitStack() as hooks, torch.no_grad():
        for part in filter(is_published, scored.modules()) if unnormalised else ():
            hooks.enter_context(part.register_forward_pre_hook(refuse_raw_pixels))
        try:
            scores = scored(image)
        except (RuntimeError, AssertionError) as error:
            raise ShapeError(f"The model fails on a float32 image of `input_shape` {shape}: {error}") from error
    if scores.ndim > 2:
        raise ValueError(f"The model returns shape {tuple(scores.shape)} for one image, and must give (N, classes).")
    return scores.numel()


def _chosen(subset: Sequence[int | str], synonyms: Synonyms | None, count: int) -> list[int]:
    names = [each for each in subset if isinstance(each, str)]
    labels = number_classes(names, synonyms, folders=False).labels if names and synonyms else {}
    kept = [labels.get(each, -1) if isinstance(each, str) else operator.index(each) for each in subset]
    if len(set(kept) & set(range(count))) < max(2, len(kept)):
        raise ValueError(f"`subset` must give two or more of the model's {count} classes, each once. Got {subset!r}.")
    return kept

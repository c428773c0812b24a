"""How a timm or Hugging Face model wants its images, by its publisher's own pipeline, and what it calls its classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from art_ext.data.classes import IMAGENET_CLASSES, Synonyms, imagenet_synonyms, synonyms_in

WIDEST_EMBEDDING = 10_000
"""In timm's catalogue, a narrower head without class names projects into CLIP's space or a similar one."""


@dataclass(frozen=True, eq=False)
class Pipeline:
    """A publisher's transform, split so that an attack can work between resizing and normalising.

    :param transform: From a picture to the model's input.
    :param bgr: Whether that has its channels in reverse. `mean` and `std` are in its order.
    """

    transform: Callable[[Image.Image], Any]
    shape: tuple[int, ...]
    mean: np.ndarray
    std: np.ndarray
    bgr: bool

    @classmethod
    def of(cls, transform: Callable[[Image.Image], Any], grey: bool) -> "Pipeline":
        """The normalisation is read off plain pictures, since publishers state it in many ways."""
        pictures = (Image.new("L" if grey else "RGB", (64, 64), colour) for colour in ("black", "white", "red"))
        outputs = np.stack([np.asarray(transform(picture), np.float64) for picture in pictures])
        black, white, red = outputs[:, :, outputs.shape[2] // 2, outputs.shape[3] // 2]
        mean, std = np.round([-black / (white - black), 1 / (white - black)], 6)
        return cls(transform, outputs.shape[1:], mean, std, bool(np.argmax((red - black) / (white - black))))

    def __call__(self, picture: Image.Image) -> np.ndarray:
        """The levels, 0 to 255, that the transform normalises."""
        levels = 255 * (np.asarray(self.transform(picture)) * self.std[:, None, None] + self.mean[:, None, None])
        levels = np.where(np.abs(levels - levels.round()) < 0.01, levels.round(), levels).clip(0, 255)
        return levels[::-1] if self.bgr else levels


def is_published(network: Any) -> bool:
    """Whether a module is timm's, or one that transformers loaded."""
    return bool(getattr(network, "pretrained_cfg", None) or getattr(network, "name_or_path", None))


def pipeline_of(network: Any, shape: Sequence[int] | None = None) -> Pipeline:
    """:param shape: (C, H, W) in place of the publisher's, where its library can change that."""
    if hasattr(network, "pretrained_cfg"):
        from timm.data import create_transform, resolve_data_config

        config = resolve_data_config({}, network.pretrained_cfg)
        config["input_size"] = (len(config["mean"]), *(shape or config["input_size"])[1:])
        return Pipeline.of(create_transform(**config), len(config["mean"]) == 1)
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(network.name_or_path, trust_remote_code=False)
    return Pipeline.of(partial(_pixel_values, processor), getattr(network.config, "num_channels", 3) == 1)


def _pixel_values(processor: Any, picture: Image.Image) -> Any:
    return processor(picture, return_tensors="pt")["pixel_values"][0]


def classes_of(network: Any, count: int) -> Synonyms | None:
    """The names of a module's `count` outputs, where they are known. A thousand without names are ImageNet's."""
    classes: Synonyms = ()
    if config := getattr(network, "pretrained_cfg", None):
        from timm.data import infer_imagenet_subset
        from timm.models import get_pretrained_cfg, list_pretrained

        if names := config.get("label_names"):
            described = config.get("label_descriptions") or {}
            classes = tuple(synonyms_in(described.get(own, own), own) for own in map(str, names))
        elif subset := infer_imagenet_subset({"num_classes": count}):
            classes = imagenet_synonyms(subset)
        name = f"{config.get('architecture')}.{config.get('tag')}"
        listed = get_pretrained_cfg(name) if name in list_pretrained() else None
        projects = listed is not None and count == listed.num_classes < WIDEST_EMBEDDING
        if not getattr(network, "num_classes", count) or (projects and not classes):
            raise embedding_error(config.get("architecture"))
    elif (named := getattr(getattr(network, "config", None), "id2label", None)) and named.get(0) != "LABEL_0":
        classes = tuple(synonyms_in(str(named[label])) for label in sorted(named))
        # Where these are ImageNet's, perhaps after a background class, its WordNet ids name them too.
        if (extra := len(classes) - IMAGENET_CLASSES) in (0, 1):
            pairs = zip(classes[extra:], imagenet_synonyms(), strict=True)
            classes = classes[:extra] + tuple(own + known * (own[0] in known) for own, known in pairs)
    if len(classes) == count:
        return classes
    return imagenet_synonyms() if count == IMAGENET_CLASSES else None


def embedding_error(name: object) -> ValueError:
    return ValueError(f"{name} gives embeddings: it has no trained head for classes. Choose a fine-tuned classifier.")

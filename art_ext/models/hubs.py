"""Published classifiers, by name."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier
from torch import nn

from art_ext.data.downloads import REVISIONS, downloaded, hub_remedy, hub_weights
from art_ext.data.publishers import classes_of, embedding_error, pipeline_of
from art_ext.models.wrapping import IMAGENET_NORMALISATION, torch_classifier, wrapped
from art_ext.storage import StrPath, as_path

NASNET = "pytorchcv/nasnet_4a1056"


def hub_classifier(name: StrPath, **options: Any) -> PyTorchClassifier:
    """Load a timm or Hugging Face classifier with its publisher's normalisation, size, crop and class names.

    It takes images in [0, 1], which ``image_folder(path, like=classifier)`` prepares. No downloaded code is run.

    :param name: Such as ``"timm/resnet18.a1_in1k"`` or ``"microsoft/resnet-50"``, or a folder with such a model.
    :param options: For `torch_classifier`, such as ``subset``.
    """
    from huggingface_hub import hf_hub_download

    is_local, name = as_path(name).is_dir(), str(name)
    if is_local:
        name, config = str(as_path(name)), as_path(name) / "config.json"
    elif name.startswith("timm/"):
        return torch_classifier(_timm_network(name), **options)
    else:
        config = Path(downloaded(lambda: hf_hub_download(name, "config.json"), name, hub_remedy(name)))
    if "architecture" in json.loads(config.read_bytes()):  # transformers has "architectures".
        import timm

        source = f"{'local-dir' if is_local else 'hf-hub'}:{name}"
        return torch_classifier(downloaded(lambda: timm.create_model(source, True), name, hub_remedy(name)), **options)
    return torch_classifier(_transformers_network(name), **options)


def imagenet_classifier(name: str = "timm/resnet18.a1_in1k", pretrained: bool = True) -> PyTorchClassifier:
    """Load an ImageNet network for (N, 3, H, W) images in [0, 1], with its normalisation in ART's ``preprocessing``.

    :param name: ``"timm/<model>"``, or ``"pytorchcv/nasnet_4a1056"`` for the paper's NASNet-A Mobile.
    :param pretrained: ``False`` gives random weights. Weights that cannot be downloaded are an error.
    """
    if name == NASNET:
        return wrapped(_nasnet(pretrained), (3, 224, 224), 1000, preprocessing=IMAGENET_NORMALISATION)
    if not name.startswith("timm/"):
        raise ValueError(f"name must be 'timm/<model>', such as 'timm/resnet18.a1_in1k', or {NASNET!r}; got {name!r}.")
    model = _timm_network(name, pretrained)
    pipeline, synonyms = pipeline_of(model), classes_of(model, model.num_classes)
    normalisation = tuple(np.array(model.pretrained_cfg[key], np.float32) for key in ("mean", "std"))
    return wrapped(model, pipeline.shape, model.num_classes, pipeline, synonyms, preprocessing=normalisation)


def _timm_network(name: str, pretrained: bool = True) -> Any:
    import timm

    architecture = name.removeprefix("timm/")
    if not timm.is_model(architecture):
        raise ValueError(f"timm has no model {architecture!r}. See timm.list_models(pretrained=True).")
    if not pretrained:
        return timm.create_model(architecture)
    if name in REVISIONS:
        return timm.create_model(architecture, pretrained=True, pretrained_cfg_overlay={"file": hub_weights(name)})
    return downloaded(lambda: timm.create_model(architecture, pretrained=True), name, hub_remedy(name))


def _transformers_network(name: str) -> nn.Module:
    try:
        from transformers import AutoModelForImageClassification
    except ImportError as error:
        raise ImportError(f"{name} needs transformers: pip install 'art-ext[hub]'.") from error

    options: dict[str, Any] = {"output_loading_info": True, "trust_remote_code": False, "dtype": torch.float32}
    try:
        network, loading = AutoModelForImageClassification.from_pretrained(name, **options)
    except ValueError as error:
        raise ValueError(f"{name} is not an image classifier that transformers knows.") from error
    # transformers gives a model that lacks a head a random one.
    if loading["missing_keys"] & dict(network.named_parameters()).keys():
        raise embedding_error(name)
    return network


def _nasnet(pretrained: bool) -> nn.Module:
    try:
        from pytorchcv.models.common.model_store import get_model_file
        from pytorchcv.models.nasnet import nasnet_4a1056
    except ImportError as error:
        raise ImportError(f"{NASNET} needs pytorchcv: pip install 'art-ext[nasnet]'.") from error

    model = nasnet_4a1056()
    if pretrained:
        path = downloaded(
            lambda: get_model_file("nasnet_4a1056"),
            NASNET,
            "Try again, or load it once on a connected machine and copy its ~/.torch/models/nasnet_4a1056-*.pth "
            "to the same folder here",
        )
        # pytorchcv's own loader would unpickle the download with weights_only=False.
        saved = torch.load(path, map_location="cpu", weights_only=True)
        wanted = model.state_dict()
        model.load_state_dict({name: value for name, value in saved.items() if name in wanted})
    return model

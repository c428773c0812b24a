"""What a study's numbers depend on, in words and JSON's types."""

import platform
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from art_ext.data import ImageFolder
from art_ext.data.downloads import REVISIONS
from art_ext.data.pictures import CentreCrop
from art_ext.data.publishers import is_published
from art_ext.evaluation.running import adapters
from art_ext.evaluation.running.predictions import device_of
from art_ext.models import describe_device
from art_ext.threats import Threat

LIBRARIES = ("adversarial-robustness-toolbox", "torch", "torchvision", "timm", "numpy", "lpips", "pytorch-msssim")
LONGEST_LIST = 16


def of_model(classifier: Any, fingerprint: str) -> dict[str, Any]:
    """Ask where the model runs, which on a cluster is not where `evaluate` was called."""
    module = getattr(classifier, "model", None)
    parts = module.modules() if isinstance(module, torch.nn.Module) else ()
    name, revision = _published_as(next(filter(is_published, parts), None))
    mean, std = normalisation_of(classifier)
    defences = (getattr(classifier, f"{kind}processing_defences", None) or () for kind in ("pre", "post"))
    return {
        "name": name or type(getattr(module, "network", module if module is not None else classifier)).__name__,
        "revision": revision,
        "hash": fingerprint,
        "input_shape": _readable(classifier.input_shape),
        "clip_values": _readable(classifier.clip_values),
        "normalisation": {"mean": _readable(mean), "std": _readable(std)},
        "defences": [type(defence).__name__ for group in defences for defence in group],
        "device": describe_device(device_of(classifier)),
        "libraries": {"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES},
    }


def of_attack(attack: Any, sample: np.ndarray) -> dict[str, Any]:
    if adapters.is_images(attack):
        return {"kind": "stored images", "settings": {}}
    names = [name for name in getattr(attack, "attack_params", ()) if name not in ("verbose", "threat", "_targeted")]
    settings = {name: _readable(getattr(attack, name)) for name in names if hasattr(attack, name)}
    threat = {"threat": repr(attack.threat_for(sample))} if adapters.is_ours(attack) else {}
    return {"kind": _readable(attack), **threat, "settings": settings}


def of_call(folder: ImageFolder | None) -> dict[str, Any]:
    return {"resizing": None if folder is None else resizing_of(folder), "command_line": list(sys.argv)}


def normalisation_of(classifier: Any) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the deviation. `torch_classifier` normalises inside the model, and others in ART's preprocessing."""
    module = getattr(classifier, "model", None)
    inside = all(isinstance(getattr(module, name, None), torch.Tensor) for name in ("mean", "std"))
    owner = module if inside else getattr(classifier, "preprocessing", None)
    mean, std = (
        torch.as_tensor(getattr(owner, name, plain)).detach().cpu() for name, plain in (("mean", 0), ("std", 1))
    )
    return np.ravel(mean), np.ravel(std)


def resizing_of(folder: ImageFolder) -> str:
    resize: Any = folder.resize
    if resize is None:
        return "not resized"
    crop = "centre crop" if isinstance(resize, CentreCrop) else "cropped as its publisher does"
    height, width = resize.size if isinstance(resize, CentreCrop) else resize.shape[1:]
    return f"{height} x {width} px{', grey' * folder.grey}, {crop}"


def _published_as(network: Any) -> tuple[str | None, str | None]:
    """Its name on Hugging Face, and the revision that this machine has."""
    from huggingface_hub import try_to_load_from_cache

    if hasattr(network, "name_or_path"):
        return network.name_or_path, getattr(network.config, "_commit_hash", None)
    if not (name := getattr(network, "pretrained_cfg", {}).get("hf_hub_id")):
        return None, None
    cached = try_to_load_from_cache(name, "model.safetensors", revision=REVISIONS.get(name))
    return name, Path(cached).parent.name if isinstance(cached, str) else None


def _readable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return _readable(value.tolist()) if np.prod(value.shape) <= LONGEST_LIST else f"array {tuple(value.shape)}"
    if isinstance(value, float):
        return float(f"{value:.7g}") if np.isfinite(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(_readable(key)): _readable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_readable(each) for each in value[:LONGEST_LIST]]
    return repr(value) if isinstance(value, Threat) else getattr(value, "__name__", type(value).__name__)

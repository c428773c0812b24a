"""Describe models and attacks in JSON's types, so that a resumed run can tell that they are the same."""

import functools
import hashlib
import re
import types
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier

from art_ext.inputs import as_array

DEPTH = 10
ESTIMATOR_PARTS = ("model", "loss", "clip_values", "preprocessing_operations", "postprocessing_defences")
WITHOUT_EFFECT = {"verbose", "summary_writer", "device", "device_type"}


def describe(value: Any, depth: int = DEPTH) -> Any:
    """Class names, public attributes and digests of weights, free of addresses and devices."""
    inner = functools.partial(describe, depth=depth - 1)
    kind = type(value).__qualname__
    if isinstance(value, np.generic):
        return inner(value.item())
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | torch.Tensor):
        return f"{list(value.shape)} {_digest(as_array(value).tobytes())}"
    if isinstance(value, torch.nn.Module):
        layers = re.sub(r"0x[0-9a-f]+", "", repr(value))
        return f"{kind} {_digest(f'{layers} {describe(value.state_dict())}'.encode())}"
    if depth <= 0:
        return kind
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, types.FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        code = value.__code__
        return inner([value.__qualname__, _digest(code.co_code), code.co_names, code.co_consts, captured])
    if isinstance(value, PyTorchClassifier):
        names = set(ESTIMATOR_PARTS)
    else:
        names = {name for name in getattr(value, "__dict__", ()) if not name.startswith("_")}
        if hasattr(value, "attack_params"):
            names |= {*value.attack_params, "estimator", "targeted"}
    return {"class": kind} | {name: inner(getattr(value, name, None)) for name in sorted(names - WITHOUT_EFFECT)}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]

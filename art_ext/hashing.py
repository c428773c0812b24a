"""The one hash. Stored studies and checkpoints hold its values, so they must never change."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch


def digest(parts: Iterable[Any], size: int = 16) -> bytes:
    """The first `size` bytes of a SHA-256. Bytes count as they are; arrays, tensors and text with their type and shape.

    >>> digest([b"a", b"bc"], 4).hex()
    'ba7816bf'
    """
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, bytes):
            hashed.update(part)
            continue
        if isinstance(part, torch.Tensor):
            part = part.dequantize() if part.is_quantized else part.to_dense()
            part = (part.float() if part.dtype == torch.bfloat16 else part).numpy(force=True)
        array = np.asarray(part)
        hashed.update(f"{array.dtype}{array.shape}".encode())
        # Images from a memory map are hashed a row at a time.
        for row in array if array.ndim > 3 and array[:1].size > 2**10 else [array]:
            hashed.update(repr(row.tolist()).encode() if row.dtype == object else row.tobytes())
    return hashed.digest()[:size]


def fingerprint(*parts: Any) -> str:
    return digest(parts).hex()

"""Timing an attack and counting its passes from outside, the same way for ours and for a peer's."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from art.estimators.classification import PyTorchClassifier
from torch import Tensor

Attack = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass
class Usage:
    """Images through the model in each direction, the seconds spent there, and the calls at each batch size."""

    forward: int = 0
    backward: int = 0
    seconds: float = 0.0
    sizes: Counter[int] = field(default_factory=Counter)


@contextmanager
def metered(classifier: PyTorchClassifier, wait: bool = False) -> Iterator[Usage]:
    """:param wait: Wait for the GPU around each pass, without which `seconds` means nothing there."""
    usage = Usage()

    def clock(sign: int) -> None:
        if wait and classifier.device.type == "cuda":
            torch.cuda.synchronize()
        usage.seconds += sign * time.perf_counter()

    def start_backward(slope: Tensor) -> None:
        usage.backward += len(slope)
        clock(-1)

    def end_forward(module: torch.nn.Module, args: tuple[Tensor, ...], output: Tensor) -> None:
        clock(+1)
        usage.forward += len(output)
        usage.sizes[len(output)] += 1
        if args[0].requires_grad and output.requires_grad:
            output.register_hook(start_backward)
            args[0].register_hook(lambda _: clock(+1))

    with (
        classifier.model.register_forward_pre_hook(lambda *_: clock(-1)),
        classifier.model.register_forward_hook(end_forward),
    ):
        yield usage


@dataclass(frozen=True)
class Run:
    x_adv: np.ndarray
    survived: np.ndarray
    broken: np.ndarray
    seconds: float
    usage: Usage


def timed(attack: Attack, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    np.random.seed(0)  # noqa: NPY002 - the peers draw from the global generators.
    torch.manual_seed(0)
    started = time.perf_counter()
    return attack(x, y), time.perf_counter() - started


def measure(classifier: PyTorchClassifier, attack: Attack, x: np.ndarray, y: np.ndarray, wait: bool = False) -> Run:
    with metered(classifier, wait) as usage:
        x_adv, seconds = timed(attack, x, y)
    if classifier.device.type == "cuda" and not wait:
        x_adv, seconds = timed(attack, x, y)  # The hooks that count passes keep a GPU from replaying steps.
    correct, still = (classifier.predict(images).argmax(1) == y for images in (x, x_adv))
    return Run(x_adv, correct & still, correct & ~still, seconds, usage)


def show(title: str, rows: list[dict[str, Any]]) -> None:
    print(f"\n{title}\n\n{pd.DataFrame(rows).fillna('').to_markdown(index=False, disable_numparse=True)}", flush=True)

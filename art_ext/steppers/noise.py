"""Random numbers that depend only on a key, drawn on the device for many keys at once."""

import torch
from torch import Tensor

WINDOWS = 2**16


def mix(keys: Tensor, number: Tensor | int) -> Tensor:
    """A new 64-bit key for each pair of a key and a number."""
    mixed = (keys + number) * 0x2545F4914F6CDD1D
    mixed = (mixed ^ (mixed >> 31)) * 0x5851F42D4C957F2D
    return mixed ^ (mixed >> 29)


class Noise:
    """PyTorch has one generator for a whole batch, so each key adds up two windows of one fixed table instead."""

    def __init__(self, most: int, device: torch.device) -> None:
        table = torch.randn(WINDOWS + most, generator=torch.Generator("cpu").manual_seed(0), device="cpu")
        self._table = table.to(device) / 2**0.5

    def normal(self, keys: Tensor, size: int) -> Tensor:
        """Standard normal numbers, (N, size)."""
        windows = self._table.unfold(0, size, 1)
        return windows[(keys >> 8) % WINDOWS].add_(windows[(keys >> 32) % WINDOWS])

    def uniform(self, keys: Tensor, size: int) -> Tensor:
        return torch.special.ndtr(self.normal(keys, size))

"""Bilinear sampling at positions given in pixels."""

import torch
from torch import Tensor


def pixel_grid(x: Tensor) -> tuple[Tensor, Tensor]:
    """The column (W,) and row (H, 1) of every pixel."""
    height, width = x.shape[-2:]
    columns = torch.arange(width, dtype=x.dtype, device=x.device)
    return columns, torch.arange(height, dtype=x.dtype, device=x.device)[:, None]


def sample(x: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
    """Read images (N, C, H, W) at positions (N, H', W'), which are held inside the image.

    Unlike `grid_sample`, which goes through a [-1, 1] scale, this is exact at whole pixels and
    has the inward gradient on the border, where a search from zero would otherwise never move.
    """
    count, channels, height, width = x.shape
    columns, rows = _held(columns, width)[:, None], _held(rows, height)[:, None]
    left = columns.detach().floor().clamp(max=max(width - 2, 0))
    top = rows.detach().floor().clamp(max=max(height - 2, 0))
    first = (top.long() * width + left.long()).flatten(2)
    right, down = min(1, width - 1), width * min(1, height - 1)
    flat = x.flatten(2)
    top_left, top_right, bottom_left, bottom_right = (
        flat.gather(2, (first + offset).expand(-1, channels, -1)).view(count, channels, *left.shape[2:])
        for offset in (0, right, down, down + right)
    )
    across = columns - left
    return top_left.lerp(top_right, across).lerp(bottom_left.lerp(bottom_right, across), rows - top)


def _held(position: Tensor, side: int) -> Tensor:
    """Like `clamp`, which however may give no gradient on the bound itself."""
    inside = position.detach().clamp(0, side - 1)
    return torch.where(inside == position, position, inside)

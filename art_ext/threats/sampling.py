"""Bilinear sampling at positions given in pixels."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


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
    return _Bilinear.apply(x, columns, rows)


class _Bilinear(torch.autograd.Function):
    """Autograd's own backward pass takes three times the operations, which shows beside a small model."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
        count, channels, height, width = ctx.shape = x.shape
        held_columns, held_rows = columns.clamp(0, width - 1), rows.clamp(0, height - 1)
        left, top = held_columns.floor().clamp_(max=max(width - 2, 0)), held_rows.floor().clamp_(max=max(height - 2, 0))
        first = left.long().add_(top.long(), alpha=width)
        right, below = min(1, width - 1), width * min(1, height - 1)
        index = torch.stack([first, first + below, first + right, first + (below + right)], 1)
        index = index.flatten(1)[:, None].expand(-1, channels, -1)
        lefts, rights = x.flatten(2).gather(2, index).view(count, channels, 2, 2, *first.shape[1:]).unbind(2)
        across, down = (held_columns - left)[:, None], (held_rows - top)[:, None]
        upper, lower = lefts.lerp(rights, across[:, None]).unbind(2)
        ctx.save_for_backward(
            index, across, down, lefts, rights, upper, lower, held_columns != columns, held_rows != rows
        )
        return upper.lerp(lower, down)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        index, across, down, lefts, rights, upper, lower, off_sideways, off_vertically = ctx.saved_tensors
        upper_rise, lower_rise = (rights - lefts).unbind(2)
        column_slope = upper_rise.lerp(lower_rise, down).mul_(slope).sum(1).masked_fill_(off_sideways, 0)
        row_slope = (lower - upper).mul_(slope).sum(1).masked_fill_(off_vertically, 0)
        if not ctx.needs_input_grad[0]:
            return None, column_slope, row_slope
        weights = torch.stack([1 - across, across], 2)[:, :, :, None] * torch.stack([1 - down, down], 2)[:, :, None]
        x_slope = slope.new_zeros(ctx.shape)
        x_slope.flatten(2).scatter_add_(2, index, (weights * slope[:, :, None, None]).flatten(2))
        return x_slope, column_slope, row_slope

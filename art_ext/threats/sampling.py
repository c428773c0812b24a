"""Bilinear sampling at positions given in pixels."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

BILINEAR = ZEROS = 0


def repeatable(values: Tensor) -> Tensor:
    """CUDA adds up scattered slopes in no fixed order. In float64 that does not show, so a run can be repeated."""
    return values.double() if values.is_cuda else values


def pixel_grid(x: Tensor) -> tuple[Tensor, Tensor]:
    """The column (W,) and row (H, 1) of every pixel."""
    height, width = x.shape[-2:]
    columns = torch.arange(width, dtype=x.dtype, device=x.device)
    return columns, torch.arange(height, dtype=x.dtype, device=x.device)[:, None]


def sample(x: Tensor, columns: Tensor, rows: Tensor, held_inside: bool = True) -> Tensor:
    """Read images (N, C, H, W) at positions (N, H', W'), which are held inside the image or else read zero there.

    Unlike a plain `grid_sample`, this is exact at whole pixels, and has the inward gradient on the edge,
    where a search from zero would otherwise never move.
    """
    height, width = x.shape[2:]
    # Positions pass through a [-1, 1] scale, which loses nothing where the sides are powers of two.
    tall, wide = (1 << (side - 1).bit_length() for side in (height, width))
    if (tall, wide) != (height, width):
        x = pad(x, (0, wide - width, 0, tall - height))
    return _Bilinear.apply(x, columns, rows, (width - 1, height - 1) if held_inside else None)


def _grid(x: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
    height, width = x.shape[2:]
    pair = torch.complex((columns * (2 / width)).add_(1 / width - 1), (rows * (2 / height)).add_(1 / height - 1))
    return torch.view_as_real(pair)  # Several times faster than stacking along the last axis.


class _Bilinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, columns: Tensor, rows: Tensor, edges: tuple[int, int] | None) -> Tensor:
        ctx.save_for_backward(x, columns, rows)
        ctx.edges = edges
        if edges is not None:
            columns, rows = columns.clamp(0, edges[0]), rows.clamp(0, edges[1])
        return torch.grid_sampler_2d(x, _grid(x, columns, rows), BILINEAR, ZEROS, False)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        x, *positions = ctx.saved_tensors
        scales: list[Any] = [2 / x.shape[3], 2 / x.shape[2]]
        for axis, edge in enumerate(ctx.edges or ()):
            held = positions[axis].clamp(0, edge)
            scales[axis] = (held - positions[axis]).sign_().abs_().neg_().add_(1).mul_(scales[axis] * (edge > 0))
            # A sample on the far edge takes its gradient from just inside.
            positions[axis] = held.clamp_(max=edge * (1 - 8 * torch.finfo(x.dtype).eps))
        wanted, grid = [ctx.needs_input_grad[0], True], _grid(x, *positions)
        given = [repeatable(values) if wanted[0] else values for values in (slope, x, grid)]
        x_slope, grid_slope = torch.ops.aten.grid_sampler_2d_backward(*given, BILINEAR, ZEROS, False, wanted)
        across, down = grid_slope.to(x.dtype).unbind(3)
        return x_slope.to(x.dtype) if wanted[0] else None, across * scales[0], down * scales[1], None

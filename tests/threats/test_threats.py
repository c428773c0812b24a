import numpy as np
import pytest
import torch
from scipy import ndimage
from toys import Brightness

from art_ext import Affine, Delta, Flow
from art_ext.threats import PixelRange

UNIT = PixelRange(0.0, 1.0)


def noise(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def pose(x, pixel_range=UNIT, **values):
    params = [values.get(name, 0.0) for name in ("degrees", "right", "down", "scale", "shear")]
    return Affine(180).apply(x, torch.tensor([params], dtype=x.dtype).expand(len(x), -1), pixel_range)


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 7, 13), (5, 224, 9), (2, 1, 6), (1, 1, 1)])
@pytest.mark.parametrize("pixel_range", [UNIT, PixelRange(-0.3, 1.1), PixelRange()])
def test_zero_parameters_give_the_image_back_exactly(shape, pixel_range):
    x, threat = noise(2, *shape).float(), Delta(0.1) >> Flow(2) >> Affine(10, 2, 0.1, 5)
    zeros = [torch.zeros(2, *stage.shape(shape)) for stage in threat.stages]
    assert torch.equal(threat.render(x, zeros, pixel_range), x)


def test_flow_follows_lemma_1():
    x, across, down = noise(1, 1, 3, 3), 0.3, 0.6
    flow = torch.tensor([across, down], dtype=x.dtype).view(1, 2, 1, 1).expand(1, 2, 3, 3)
    (own, right), (below, corner) = x[0, 0, 1:, 1:]
    expected = own + (right - own) * (1 - down) * across + (below - own) * down * (1 - across)
    expected += (corner - own) * down * across
    assert Flow(1).apply(x, flow, UNIT)[0, 0, 1, 1] == pytest.approx(expected)


def test_flow_matches_scipy_and_stays_inside_the_image():
    x, flow = noise(1, 2, 6, 9), 6 * noise(1, 2, 6, 9, seed=1) - 3
    positions = np.indices((6, 9)) + flow[0].flip(0).numpy()
    expected = [ndimage.map_coordinates(channel, positions, order=1, mode="nearest") for channel in x[0]]
    np.testing.assert_allclose(Flow(3).apply(x, flow, UNIT)[0], expected, atol=1e-12)


def test_whole_pixel_shift_is_a_slice_and_uncovers_the_lower_bound():
    x, low = noise(2, 3, 6, 9), torch.tensor([-1.0, -2.0, -3.0], dtype=torch.float64).view(3, 1, 1)
    expected = low.expand_as(x).clone()
    expected[..., :-1, 2:] = x[..., 1:, :-2]
    assert torch.equal(pose(x, PixelRange(low, 1.0), right=2, down=-1), expected)


def test_quarter_turn_is_rot90_after_the_shift():
    x = noise(2, 3, 8, 8)
    torch.testing.assert_close(pose(x, degrees=90), x.rot90(1, (2, 3)))
    torch.testing.assert_close(pose(x, degrees=90, right=2), pose(x, right=2).rot90(1, (2, 3)))


def test_rotation_of_a_wide_image_is_a_true_rotation():
    x = noise(1, 1, 7, 13)
    torch.testing.assert_close(pose(x, degrees=90)[..., 3:10], x[..., 3:10].rot90(1, (2, 3)))
    expected = ndimage.rotate(x[0, 0], 20, reshape=False, order=1, mode="grid-constant")
    np.testing.assert_allclose(pose(x, degrees=20)[0, 0], expected, atol=1e-9)


def test_scale_and_shear_move_a_dot_where_they_should():
    x = torch.zeros(1, 1, 11, 15, dtype=torch.float64)
    x[0, 0, 5 + 2, 7 + 2] = 1
    assert pose(x, scale=0.5)[0, 0, 5 + 3, 7 + 3] == pytest.approx(1)
    assert pose(x, shear=45)[0, 0, 5 + 2, 7 + 4] == pytest.approx(1)


def test_gradients_match_finite_differences_at_fractional_offsets():
    x, threat = 0.25 + noise(1, 2, 4, 5) / 2, Delta(0.1) >> Flow(1) >> Affine(10, 1, 0.1, 5)
    params = [0.1 * noise(1, 2, 4, 5), 0.2 + 0.6 * noise(1, 2, 4, 5), torch.tensor([[7, 0.3, -0.4, 0.05, 3]]).double()]
    assert torch.autograd.gradcheck(lambda *p: threat.render(x, p, PixelRange()), [p.requires_grad_() for p in params])


def test_gradient_at_zero_flow_is_the_slope_on_the_border_too():
    ramp = (torch.arange(5.0) + 10 * torch.arange(4.0)[:, None]).view(1, 1, 4, 5)
    flow = torch.zeros(1, 2, 4, 5, requires_grad=True)
    (Flow(1).apply(ramp, flow, PixelRange()).sum() + Flow(1).penalty(flow).sum()).backward()
    assert (flow.grad[0, 0] == 1).all()
    assert (flow.grad[0, 1] == 10).all()


def test_smoothness_counts_four_neighbours_in_grid_units():
    flow = torch.zeros(1, 2, 5, 5)
    flow[0, :, 2, 2] = torch.tensor([0.6, 0.8])  # One pixel long, and so half a grid unit.
    assert Flow(1).penalty(flow).item() == pytest.approx(0.05 * 8 * 0.5, rel=1e-3)


def test_composition_is_flat_ordered_and_immutable():
    a, b, c = Delta(0.1), Flow(1), Brightness(0.1, 0.1)
    assert (a >> b) >> c == a >> (b >> c)
    assert (a >> b >> c).stages == (a, b, c)
    assert [stage.is_off for stage in (Delta(0), Flow(0), Affine(), Affine(shear=1))] == [True, True, True, False]
    with pytest.raises(AttributeError):
        a.eps = 1
    with pytest.raises(TypeError):
        a >> 3


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: Delta(-0.1), "eps"),
        (lambda: Delta(np.nan), "eps"),
        (lambda: Delta("8/255"), "eps"),
        (lambda: Flow(np.inf), "pixels"),
        (lambda: Flow((1, 2, 3)), "pixels"),
        (lambda: Affine(degrees=(1, 2)), "degrees"),
        (lambda: Affine(scale=1), "scale"),
        (lambda: Affine(shear=90), "shear"),
    ],
)
def test_bad_budgets_are_named(build, name):
    with pytest.raises((ValueError, TypeError), match=name):
        build()


@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 1, 4), (2, 1, 1)])
@pytest.mark.parametrize("pixels", [0.4, 1, (0.775, 0), (0.2, 0.9)])
def test_no_flow_on_a_fine_grid_beats_the_optimum(shape, pixels):
    x, slope, flow = noise(2, *shape), noise(2, *shape, seed=1) - 0.5, Flow(pixels)
    across, down = np.broadcast_to(pixels, 2)

    def loss(params):
        return (slope * flow.apply(x, params.expand(2, 2, *shape[1:]), UNIT)).sum(1)

    grid = torch.cartesian_prod(*(reach * torch.linspace(-1, 1, 11, dtype=x.dtype) for reach in (across, down)))
    lowest = torch.stack([loss(offset.view(1, 2, 1, 1)) for offset in grid]).amin(0)
    optimum = flow.optimum(x, slope)
    torch.testing.assert_close(loss(optimum), lowest)
    assert optimum[:, 0].abs().max() <= across
    assert optimum[:, 1].abs().max() <= down
    assert not flow.optimum(x, 0 * slope).any()


def test_only_a_plain_flow_within_a_pixel_claims_an_optimum():
    class Smoothed(Flow):
        pass

    assert [flow.has_optimum for flow in (Flow(1), Flow((0.5, 1.5)), Smoothed(1))] == [True, False, False]


def test_a_flow_that_leaves_the_image_has_the_gradient_of_the_edge():
    x, flow = noise(2, 2, 3, 4), 7 * noise(2, 2, 3, 4, seed=1) - 3.5
    assert torch.autograd.gradcheck(lambda *a: Flow(4).apply(*a, UNIT), [x.requires_grad_(), flow.requires_grad_()])

"""The supplement's lemmas and theorem, and the places where they need care, against the real ``Flow``."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
import torch

from art_ext import Delta, Flow, theory
from art_ext.data import sample_images
from art_ext.threats import PixelRange

DELTA = 8
SUBPIXEL = [0.05, 0.3, 0.5, 0.775, 1.0]
ROUNDING = 1e-9


def textured(seed, shape=(6, 3, 7, 9)):
    """Whole levels, rough on the right and nearly flat on the left, so both conditions occur at every ε."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 256, shape)
    x[..., : shape[-1] // 2] = rng.choice([0, 120, 252]) + x[..., : shape[-1] // 2] % 4
    return x.astype(np.float64)


def image(rows):
    return np.array(rows, np.float64)[None, None]


def flowed(x, pixels, horizontal, vertical):
    field = np.empty((len(x), 2, *x.shape[2:]))
    field[:, 0], field[:, 1] = horizontal, vertical
    return Flow(pixels).apply(torch.from_numpy(x), torch.from_numpy(field), PixelRange()).numpy()


def corner_flows(x, pixels):
    offsets = [-pixels, *range(-int(pixels), int(pixels) + 1), pixels]
    return np.stack([flowed(x, pixels, *offset) for offset in itertools.product(offsets, repeat=2)])


def greatest_change(x, pixels):
    return np.abs(corner_flows(x, pixels) - x).max(axis=0)


def random_flows(x, pixels, count=50):
    fields = np.random.default_rng(0).uniform(-pixels, pixels, (count, 2, len(x), *x.shape[2:]))
    return np.stack([flowed(x, pixels, *field) for field in fields])


def test_definition_1_ignores_neighbours_outside_the_image():
    x = image([[100, 103, 90], [101, 120, 99]])
    assert theory.c_max(x)[0, 0].tolist() == [[20, 17, 30], [19, 30, 21]]
    assert theory.e_max(x)[0, 0].tolist() == [[3, 17, 13], [19, 21, 21]]


@pytest.mark.parametrize(("right", "down"), list(itertools.product([-1, 1], repeat=2)))
def test_lemma_1_in_each_quadrant(right, down):
    x = textured(0)
    h, v = np.random.default_rng(1).random((2, len(x), *x.shape[2:]))
    moved = flowed(x, 1.0, right * h, down * v)

    h, v = h[:, None], v[:, None]
    x10, x01, x11 = (np.roll(x, shift, (2, 3)) for shift in [(0, -right), (-down, 0), (-down, -right)])
    formula = x + (x10 - x) * (1 - v) * h + (x01 - x) * v * (1 - h) + (x11 - x) * v * h
    np.testing.assert_allclose(moved[..., 1:-1, 1:-1], formula[..., 1:-1, 1:-1], atol=ROUNDING)


@pytest.mark.parametrize("pixels", SUBPIXEL)
def test_lemma_2_no_flow_moves_a_low_contrast_pixel_by_delta(pixels):
    x = textured(2)
    low = theory.low_contrast(x, DELTA, pixels)
    assert low.any()
    assert greatest_change(x, pixels)[low].max() < DELTA
    assert np.abs(random_flows(x, pixels) - x)[:, low].max() < DELTA


@pytest.mark.parametrize("pixels", SUBPIXEL)
def test_lemma_3_a_flow_along_one_axis_moves_a_high_contrast_pixel_further(pixels):
    x = textured(3)
    high = theory.high_contrast(x, DELTA, pixels)
    steps = [(pixels, 0), (-pixels, 0), (0, pixels), (0, -pixels)]
    change = np.max([np.abs(flowed(x, pixels, *step) - x) for step in steps], axis=0)
    assert high.any()
    np.testing.assert_array_equal(high, change > DELTA + ROUNDING)


def assert_proves_theorem_1(original, pixels):
    found = theory.witness(original, DELTA, pixels)
    x, p, q = original[None].astype(np.float64), found.p, found.q
    assert p[1:] != q[1:]
    assert theory.low_contrast(x, DELTA, pixels)[0][p]
    assert theory.high_contrast(x, DELTA, pixels)[0][q]

    assert np.abs(found.addition).max() <= DELTA
    assert np.abs(found.flow).max() <= pixels
    params = [torch.from_numpy(found.addition[None]), torch.from_numpy(found.flow[None])]
    both = (Delta(DELTA) >> Flow(pixels)).render(torch.from_numpy(x), params, PixelRange(0, 255))[0].numpy()
    np.testing.assert_allclose(found.image, both, atol=ROUNDING)

    reachable = corner_flows(x, pixels)[:, 0, *p]
    assert found.beyond_flow == pytest.approx(max(both[p] - reachable.max(), reachable.min() - both[p]))
    assert found.beyond_addition == pytest.approx(abs(both[q] - x[0][q]) - DELTA)
    assert min(found.beyond_flow, found.beyond_addition) > ROUNDING


@pytest.mark.parametrize("pixels", SUBPIXEL)
@pytest.mark.parametrize("seed", range(4))
def test_theorem_1(seed, pixels):
    assert_proves_theorem_1(textured(seed)[0], pixels)


def test_theorem_1_on_a_photograph():
    assert_proves_theorem_1(np.rint(sample_images("cifar10")[0][0] * 255).astype(np.uint8), 0.775)


def test_theorem_1_when_the_flattest_and_sharpest_channels_share_a_place():
    assert_proves_theorem_1(np.array([[[0, 255]], [[0, 0]]]), 0.5)


@pytest.mark.parametrize("rows", [[[5, 5, 5]], [[0, 255, 0]]], ids=["flat", "rough"])
def test_a_witness_needs_both_kinds_of_pixel(rows):
    with pytest.raises(ValueError, match="needs a low-contrast and a high-contrast pixel"):
        theory.witness(image(rows)[0], DELTA, 0.5)


def test_at_equality_a_flow_only_matches_the_addition():
    edge = image([[100, 100, 100, 116]])
    assert theory.low_contrast(edge, DELTA, 0.5).any()
    assert theory.high_contrast(edge, DELTA, 0.5, strict=False).any()
    assert greatest_change(edge, 0.5).max() == pytest.approx(DELTA)
    assert not theory.high_contrast(edge, DELTA, 0.5).any()
    with pytest.raises(ValueError, match="0 high"):
        theory.witness(edge[0], DELTA, 0.5)


def test_the_limit_of_lemma_3s_flow_is_epsilon_not_delta():
    edge, delta, pixels = image([[0, 1]]), DELTA / 255, 0.775
    assert theory.high_contrast(edge, delta, pixels).all()
    assert greatest_change(edge, pixels).min() > delta
    assert greatest_change(edge, delta).max() < delta + ROUNDING


@pytest.mark.parametrize("pixels", SUBPIXEL)
def test_the_tight_factor_of_lemma_2(pixels):
    factor = 2 * pixels - pixels**2
    x = textured(4)
    assert (greatest_change(x, pixels) <= factor * theory.c_max(x) + ROUNDING).all()
    assert greatest_change(image([[0, 40], [40, 40]]), pixels)[0, 0, 0, 0] == pytest.approx(factor * 40)


def test_the_lemmas_fail_beyond_one_pixel():
    pixels = 5.575
    distant_edge, near_step = image([[0, 0, 0, 255]]), image([[0, 2, 2, 2]])
    assert theory.c_max(distant_edge)[0, 0, 0, 0] < DELTA / (2 * pixels)
    assert greatest_change(distant_edge, pixels)[0, 0, 0, 0] > DELTA
    assert theory.e_max(near_step)[0, 0, 0, 0] > DELTA / pixels
    assert greatest_change(near_step, pixels)[0, 0, 0, 0] < DELTA
    for condition in (theory.low_contrast, theory.high_contrast):
        with pytest.raises(ValueError, match="at most 1 pixel"):
            condition(distant_edge, DELTA, pixels)


def test_channels_cannot_flow_separately():
    x = np.array([[[[0, 0, 100]], [[100, 0, 0]]]], np.float64)
    assert theory.flow_interval(x, 0.5)[1][0, :, 0, 1].tolist() == [50, 50]
    centre = np.concatenate([corner_flows(x, 0.5), random_flows(x, 0.5)])[:, 0, :, 0, 1]
    assert centre.min(axis=1).max() < ROUNDING


@pytest.mark.parametrize(("row", "sign"), [([255, 255, 255, 0], -1), ([0, 0, 0, 255], 1)])
def test_the_witness_adds_away_from_the_clip_bound(row, sign):
    assert_proves_theorem_1(image([row])[0], 0.775)
    assert theory.witness(image([row])[0], DELTA, 0.775).addition.sum() == sign * DELTA


def test_the_conditions_are_only_sufficient():
    diagonal, gentle = image([[0, 0], [0, 100]]), image([[0, 10]])
    assert not theory.high_contrast(diagonal, DELTA, 0.5)[0, 0, 0, 0]
    assert theory.flow_goes_further(diagonal, DELTA, 0.5)[0, 0, 0, 0]
    assert not theory.low_contrast(gentle, DELTA, 0.5).any()
    assert theory.addition_goes_further(gentle, DELTA, 0.5).all()


@pytest.mark.parametrize("pixels", [*SUBPIXEL, 1.5, 2.0, 3.25, 5.575])
@pytest.mark.parametrize("shape", [(2, 3, 7, 9), (2, 1, 1, 4)])
def test_the_interval_is_exact(shape, pixels):
    x = textured(5, shape)
    least, greatest = theory.flow_interval(x, pixels)
    corners, others = corner_flows(x, pixels), random_flows(x, pixels)
    np.testing.assert_allclose(least, corners.min(axis=0), atol=ROUNDING)
    np.testing.assert_allclose(greatest, corners.max(axis=0), atol=ROUNDING)
    assert ((least - ROUNDING <= others) & (others <= greatest + ROUNDING)).all()

    excess = np.abs(corners - x).max(axis=0) - DELTA
    np.testing.assert_array_equal(theory.flow_goes_further(x, DELTA, pixels), excess > ROUNDING)
    np.testing.assert_array_equal(theory.addition_goes_further(x, DELTA, pixels), excess < -ROUNDING)


def test_the_extreme_budgets():
    x = textured(6)
    np.testing.assert_array_equal(theory.flow_interval(x, 0), [x, x])
    assert theory.low_contrast(x, DELTA, 0).all()
    assert not theory.high_contrast(x, DELTA, 0).any()
    assert (theory.flow_interval(x, 1e12)[1] == x.max(axis=(2, 3), keepdims=True)).all()


ENCODINGS = {
    "uint8": lambda levels: (levels.astype(np.uint8), DELTA),
    "float32": lambda levels: (levels.astype(np.float32) / 255, DELTA / 255),
    "widened": lambda levels: ((levels.astype(np.float32) / 255).astype(float), np.float32(DELTA / 255)),
    "centred": lambda levels: (levels.astype(np.float32) / 127.5 - 1, DELTA / 127.5),
    "tensor": lambda levels: (
        torch.tensor(levels, requires_grad=True, dtype=torch.float32) / 255,
        DELTA / 255,
    ),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("pixels", ["0.05", "0.1", "0.4", "0.5", "0.775", "1"])
def test_every_pair_of_levels_compares_as_in_exact_arithmetic(pixels, encoding):
    levels = np.indices((256, 256)).reshape(2, -1).T.reshape(-1, 1, 1, 2)
    numerator, denominator = Fraction(pixels).as_integer_ratio()
    change, limit = numerator * np.abs(levels - levels[..., ::-1]), denominator * DELTA
    arguments = (*ENCODINGS[encoding](levels), float(pixels))
    assert (theory.low_contrast(*arguments) == (2 * change < limit)).all()
    assert (theory.high_contrast(*arguments) == (change > limit)).all()
    assert (theory.high_contrast(*arguments, strict=False) == (change >= limit)).all()


def test_many_images_give_what_each_gives_alone():
    x = textured(7, (5, 3, 200, 200))
    np.testing.assert_array_equal(theory.c_max(x), np.concatenate([theory.c_max(one[None]) for one in x]))
    assert theory.low_contrast(x[:0], DELTA, 0.5).shape == (0, 3, 200, 200)


@pytest.mark.parametrize(
    ("x", "delta", "pixels", "message"),
    [
        (np.zeros((3, 8, 8)), 8, 0.5, r"\(N, C, H, W\)"),
        (np.zeros((1, 8, 8, 3)), 8, 0.5, "channels-last"),
        (image([[0, np.nan]]), 8, 0.5, "NaN"),
        (np.zeros((1, 3, 8, 8), np.uint8), 8 / 255, 0.5, "whole levels"),
        (image([[0, 1]]), -1, 0.5, "delta must be"),
        (image([[0, 1]]), 8, np.nan, "pixels must be"),
    ],
)
def test_bad_input_is_named(x, delta, pixels, message):
    with pytest.raises(ValueError, match=message):
        theory.low_contrast(x, delta, pixels)

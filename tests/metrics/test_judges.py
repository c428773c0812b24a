"""FLIP and ColorVideoVDP, against their own packages."""

import flip_evaluator
import numpy as np
import pycvvdp
import pytest
import torch
from toys import toy

from art_ext import ComposedAttack, Delta, PerceptualAttack, evaluate, metrics, plots
from art_ext.data import sample_images


@pytest.fixture(scope="module")
def pair():
    x = sample_images("cifar10")[0][:3]
    return x, np.float32(x + np.random.default_rng(0).normal(0, 0.05, x.shape)).clip(0, 1)


@pytest.mark.parametrize("view", [None, 20.0])
def test_flip_is_its_packages(pair, view):
    x, x_adv = (np.ascontiguousarray(images.transpose(0, 2, 3, 1)) for images in pair)
    expected = [
        flip_evaluator.evaluate(a, b, "LDR", parameters={"ppd": view} if view else {})[1]
        for a, b in zip(x, x_adv, strict=True)
    ]
    options = {"pixels_per_degree": view} if view else {}
    np.testing.assert_allclose(metrics.flip(*pair, **options), expected, rtol=1e-5)
    found = metrics.flip(255 * x, 255 * x_adv, clip_values=(0, 255), channels_first=False, **options)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_cvvdp_is_its_packages(pair):
    observer = pycvvdp.cvvdp(display_name="standard_fhd", device=torch.device("cpu"))
    expected = observer.predict(*map(torch.tensor, pair[::-1]), dim_order="BCHW")[0]
    np.testing.assert_allclose(metrics.cvvdp(*pair), expected, atol=1e-5)
    np.testing.assert_allclose(metrics.cvvdp(pair[0][1:2], pair[1][1:2]), expected[1:2], atol=1e-5)
    assert (metrics.cvvdp(*pair, pixels_per_degree=15) < expected.numpy()).all()


@pytest.mark.parametrize(("judge", "equal"), [(metrics.flip, 0), (metrics.cvvdp, 10)])
def test_equal_grey_and_unusable_input(pair, judge, equal):
    np.testing.assert_allclose(judge(pair[0], pair[0]), equal, atol=1e-6)
    grey = [images[:, :1] for images in pair]
    np.testing.assert_allclose(judge(*grey), judge(*(images.repeat(3, 1) for images in grey)), atol=1e-6)
    with pytest.raises(ValueError, match="grey or RGB"):
        judge(pair[0][:, :2], pair[1][:, :2])
    with pytest.raises(ValueError, match="pixels_per_degree"):
        judge(*pair, pixels_per_degree=0)


def test_cvvdp_can_be_minimised_and_both_judge_a_study():
    (classifier, x, y), threat = toy(6), Delta(16 / 255)
    attacks = {
        "plain": ComposedAttack(classifier, threat),
        "quiet": PerceptualAttack(classifier, threat, "cvvdp", max_iter=40),
    }
    study = evaluate(classifier, x, y, attacks, metrics=["cvvdp", "flip"])
    loss = study.summary().table["ten_minus_cvvdp_median"]
    assert 0 <= loss["quiet"] < 0.7 * loss["plain"]
    assert study.summary(at={"cvvdp": loss["quiet"]}).table["count"]["quiet"] == 3
    assert study.summary(at={"flip": 1}).table["count"]["quiet"] == 6
    assert "10 - JOD" in plots.accuracy_curve(study.records, "cvvdp").axes[0].get_xlabel()
    with pytest.raises(ValueError, match="10 - JOD"):
        study.summary(at={"cvvdp": 9.9})

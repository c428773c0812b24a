"""The least budget, against a linear model's exact answer."""

import numpy as np
import pytest
from toys import THREATS, images, linear, toy

from art_ext import ComposedAttack, Delta, MinimalAttack, evaluate, plots
from art_ext.evaluation import read_records, write_records


@pytest.mark.parametrize(("norm", "dual", "eps"), [(np.inf, 1, 0.02), (2, 2, 0.5), (np.inf, 1, 50.0)])
def test_the_scale_is_the_distance_to_the_nearest_boundary(norm, dual, eps):
    classifier, x, y, gaps, slopes = linear(6)
    needed = (gaps / np.linalg.norm(slopes, dual, axis=2).clip(min=1e-9)).min(1)
    result = MinimalAttack(classifier, Delta(eps, norm)).run(x, y)
    assert result.success.all()
    np.testing.assert_allclose(eps * result.scale, needed, rtol=0.01, atol=1e-5)
    np.testing.assert_allclose(
        np.linalg.norm((result.x_adv - x).reshape(len(x), -1), norm, 1), eps * result.scale, 0.01
    )
    assert (2 * result.gradient_passes + result.forward_passes).max() <= 400


@pytest.mark.parametrize("name", ["delta", "flow", "all", "user"])
def test_the_scale_agrees_with_a_search_at_that_scale(name):
    classifier, x, y = toy(24)
    y[0] = (y[0] + 1) % 4
    scale = MinimalAttack(classifier, THREATS[name]).run(x, y).scale
    assert scale[0] == 0
    assert np.isinf(scale).any()
    for factor in (0.5, 1):
        broken = ComposedAttack(classifier, THREATS[name] * factor).run(x, y).success
        assert (scale[broken] <= 1.03 * factor).all()
        assert broken[scale <= 0.97 * factor].all()


def test_on_levels_a_delta_is_a_whole_number_of_them():
    classifier, x, y = toy(12)
    result = MinimalAttack(classifier, Delta(16 / 255), levels=256).run(x, y)
    np.testing.assert_allclose(16 * result.scale, (255 * np.abs(result.x_adv - x).max((1, 2, 3))).round(), atol=1e-3)


def test_a_success_that_saving_would_undo_is_marked():
    classifier, x, y = toy(24)
    result = MinimalAttack(classifier, Delta(8 / 255)).run(x, y)
    undone = result.success & (classifier.predict(np.float32((255 * result.x_adv).round() / 255)).argmax(1) == y)
    assert undone.any()
    np.testing.assert_array_equal(result.between_levels, undone)


def test_records_have_the_scale_and_give_the_curve(tmp_path):
    classifier, x, y = toy(16)
    y[0] = (y[0] + 1) % 4
    attacks = {kind.__name__: kind(classifier, THREATS["delta"]) for kind in (MinimalAttack, ComposedAttack)}
    write_records(evaluate(classifier, x, y, attacks, metrics="linf").records, tmp_path / "records.csv")
    records, scale = read_records(tmp_path / "records.csv"), attacks["MinimalAttack"].run(x, y).scale
    plain = records["attack"] == "ComposedAttack"
    np.testing.assert_allclose(records["scale"][~plain], scale, rtol=0.01)
    assert records["scale"][plain].isna().all()
    (line,) = plots.budget_curve(records).axes[0].lines
    np.testing.assert_allclose(
        line.get_ydata(), [100 * (records["scale"][~plain] > at).mean() for at in line.get_xdata()]
    )
    with pytest.raises(ValueError, match="MinimalAttack"):
        plots.budget_curve(records[plain])


def test_nothing_switched_on_breaks_nothing():
    classifier, _, _ = toy(2)
    assert np.isinf(MinimalAttack(classifier, Delta(0)).run(images(2)).scale).all()

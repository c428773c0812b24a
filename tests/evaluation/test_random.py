"""A random model, whose chance of being right is known for every image."""

import numpy as np
import pytest
import torch
from evaluation_cases import SHAPE, brightness_classifier
from scipy.stats import norm

from art_ext import Delta, DeltaAttack, Evaluation, GradientMaskingWarning, PerceptualAttack, evaluate, plots
from art_ext.evaluation import write_records

SPREAD, QUIET = 0.01, {"metrics": "linf", "verbose": False}


class Flicker(torch.nn.Module):
    def forward(self, x):
        return x + SPREAD * torch.randn(len(x), 1, 1, 1)


def case(deviations, count=100):
    """Bright images that are this many standard deviations of the noise from the boundary."""
    x = np.full((count, *SHAPE), 0.5 + deviations * SPREAD, np.float32)
    return brightness_classifier(first=Flicker()), x, np.ones(count, int)


def darker_by(deviations):
    return lambda x, y: x - np.float32(deviations * SPREAD)


@pytest.mark.parametrize("deviations", [-0.5, 0.5, 2])
def test_the_attack_uses_its_whole_budget_whatever_one_draw_says(deviations):
    classifier, x, y = case(deviations, 8)
    result = DeltaAttack(classifier, 1.5 * SPREAD, verbose=False).run(x, y)
    np.testing.assert_allclose(result.x_adv, x - 1.5 * SPREAD, atol=1e-6)
    assert (2 * result.gradient_passes + result.forward_passes).max() <= 2000
    assert (result.success.mean() > 0.5) == (deviations < 1.5)


def test_the_seed_fixes_the_draws():
    classifier, x, y = case(1, 16)
    attacks = (DeltaAttack(classifier, SPREAD, max_iter=20, draws=1, seed=seed) for seed in (0, 0, 1))
    first, same, other = (attack.run(x, y).prediction for attack in attacks)
    assert np.array_equal(first, same)
    assert not np.array_equal(first, other)


def test_an_attack_that_stops_at_the_boundary_warns():
    classifier, x, y = case(3, 2)
    with pytest.warns(GradientMaskingWarning, match="ComposedAttack"):
        PerceptualAttack(classifier, Delta(0.1), max_iter=10).run(x, y)


def test_accuracy_is_the_mean_over_draws_and_the_worst_case_is_not_luck(tmp_path):
    attacks = {name: darker_by(0.5) for name in "abcde"} | {"idle": darker_by(0)}
    study, again = (evaluate(*case(1), attacks, **QUIET) for _ in range(2))
    table = study.summary().table
    assert table.equals(again.summary().table)
    np.testing.assert_allclose(table["clean_accuracy"], norm.cdf(1), atol=0.03)
    np.testing.assert_allclose(table["robust_accuracy"], norm.cdf([*[0.5] * 5, 1, 0.5]), atol=0.03)
    write_records(study.records, tmp_path / "records.csv")
    assert Evaluation.load(tmp_path / "records.csv").summary().table["robust_accuracy"].equals(table["robust_accuracy"])

    near = study.summary(at={"linf": 0.1 * SPREAD}, loose=True).table
    assert near.loc["a", "robust_accuracy"] == near.loc["a", "clean_accuracy"]
    curve = plots.accuracy_curve(study.records, "linf", loose=True).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(
        curve[[0, -1]], 100 * table.loc["a", ["clean_accuracy", "robust_accuracy"]].astype(float)
    )
    row = study.compare("a", "idle").loc["robust_accuracy"]
    assert row["low"] < norm.cdf(0.5) - norm.cdf(1) < row["high"] < 0


def test_a_deterministic_model_pays_nothing_for_draws():
    _, x, y = case(1, 8)

    def calls_with(draws):
        classifier, calls = brightness_classifier(), []
        classifier.model[-1].register_forward_hook(lambda *_: calls.append(1))
        evaluate(classifier, x, y, {"δ": DeltaAttack(classifier, draws=draws)}, draws=draws, **QUIET)
        return len(calls)

    assert calls_with(1) == calls_with(50)

"""Accuracy within a distortion needs an attack that looked at one."""

from pathlib import Path

import pytest
from evaluation_cases import QUICK, X, Y, brightness_classifier

from art_ext import ComposedAttack, Delta, Evaluation, MinimalAttack, PerceptualAttack, evaluate, plots
from art_ext.evaluation import write_records

AT = {"linf": 0.025}


def study_of(*kinds, models=("m",)):
    def attacks(classifier):
        return {name: kind(classifier, Delta(0.05), max_iter=40) for name, kind in zip("ab", kinds, strict=False)}

    return evaluate({name: brightness_classifier() for name in models}, X, Y, attacks, **QUICK)


def test_a_plain_attack_is_refused_or_marked_everywhere(tmp_path):
    write_records(study_of(ComposedAttack, ComposedAttack).records, tmp_path / "records.csv")
    study = Evaluation.load(tmp_path / "records.csv")
    calls = [
        lambda **loose: study.summary(at=AT, **loose),
        lambda **loose: study.compare("a", "b", at=AT, **loose),
        lambda **loose: plots.accuracy_curve(study.records, **loose),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"PerceptualAttack.*loose=True"):
            call()
    summary, comparison, figure = (call(loose=True) for call in calls)
    assert summary.table["upper_bound"].all()
    assert "upper_bound" in summary.to_csv()
    assert "≤ 60.0" in summary.to_markdown()
    assert "upper bound" in summary.to_latex(grid=True)
    assert comparison.index[comparison["upper_bound"]].tolist() == ["robust_accuracy"]
    assert figure.axes[0].lines[0].get_label() == "a (upper bound)"
    assert "upper_bound" not in study.summary(loose=True).table


def test_one_perceptual_attack_serves_its_own_model_only():
    study = study_of(ComposedAttack, PerceptualAttack, models="mn")
    assert study.records["minimised"].unique().tolist() == ["nothing", "ssim"]
    assert "upper_bound" not in study.summary(at=AT, loose=True).table
    partly = Evaluation(study.records.query("model == 'm' or attack == 'a'"))
    with pytest.raises(ValueError, match=r"\['n'\]"):
        partly.summary(at=AT)
    assert partly.summary(at=AT, loose=True).table["upper_bound"].tolist() == [False, False, False, True]
    assert "upper_bound" not in partly.compare("a", "b", at=AT)


def test_the_least_budget_settles_its_own_norm_only():
    study = study_of(MinimalAttack)
    assert study.summary(at=AT).table["robust_accuracy"].tolist() == [0.6]
    with pytest.raises(ValueError, match="PerceptualAttack"):
        study.summary(at={"ssim": 0.01})


def test_stored_records_do_not_say_what_was_minimised_and_keep_their_retired_columns(tmp_path):
    records = Evaluation.load(Path(__file__).parents[1] / "released/5e1e034/records.csv").records
    records.insert(records.columns.get_loc("seconds"), "ssim_uniform", 0.75)
    write_records(records, tmp_path / "records.csv")
    study = Evaluation.load(tmp_path / "records.csv")
    with pytest.raises(ValueError, match="loose=True"):
        study.summary(at={"ssim_uniform": 0.5})
    table = study.summary(at={"ssim_uniform": 0.5}, loose=True).table
    assert table["one_minus_ssim_uniform_median"].dropna().unique().tolist() == [0.25]
    with pytest.raises(ValueError, match="ssim_authors"):
        evaluate(brightness_classifier(), X, Y, {"same": X}, metrics="ssim_uniform")

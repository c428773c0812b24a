"""A study that keeps its images can be asked again, and every study says how it was made."""

import json

import numpy as np
import pandas as pd
import pytest
from evaluation_cases import X, Y, brightness_classifier

from art_ext import DeltaAttack, Evaluation, __version__, evaluate
from art_ext.evaluation import read_records, write_records


def run(metrics="linf", count=10, models="m", **options):
    def attacks(classifier):
        return {"δ": DeltaAttack(classifier, 0.05, max_iter=10), "dark": lambda x, y: 0.9 * x}

    classifiers = {name: brightness_classifier() for name in models}
    options = {"keep": "all", "shard_size": 4, "verbose": False} | options
    return evaluate(classifiers, X[:count], Y[:count], attacks, metrics=metrics, **options)


def largest(x, x_adv):
    return np.abs(x_adv - x).max((1, 2, 3))


@pytest.mark.parametrize("saved", [False, True])
def test_scoring_again_gives_what_evaluate_would_have(saved, tmp_path):
    study = run(folder=tmp_path if saved else None)
    study = Evaluation.load(tmp_path) if saved else study
    expected = run(["linf", "ssim", largest], keep=8).records.drop(columns="seconds")
    pd.testing.assert_frame_equal(study.rescore(["ssim", largest]).records.drop(columns="seconds"), expected)
    assert "ssim" not in study.records
    np.testing.assert_array_equal(study.images("dark"), np.concatenate([0.9 * X[:8], X[8:]]))
    assert len(study.examples.x) == 8


def test_evaluate_adds_a_metric_without_attacking_again(tmp_path):
    first = run(count=6, folder=tmp_path).records
    second = run(["l2", largest], folder=tmp_path).records
    np.testing.assert_array_equal(second["seconds"][:12], first["seconds"])
    np.testing.assert_allclose(second["largest"], second["linf"], atol=1e-7)
    expected, stored = run(["linf", "l2"]).records, Evaluation.load(tmp_path).records
    pd.testing.assert_frame_equal(stored[["linf", "l2"]], expected[["linf", "l2"]])


def test_what_cannot_be_answered_is_refused(tmp_path, capsys):
    with pytest.raises(ValueError, match='keep="all"'):
        run(keep=8).rescore("ssim")
    study = run(models="mn", verbose=True)
    assert "Keeping all images takes at most 46.1kB in memory" in capsys.readouterr().err
    assert study.images("δ", model="n").shape == X.shape
    for mistake in ({"attack": "δ"}, {"attack": "other", "model": "m"}):
        with pytest.raises(ValueError, match="Name one"):
            study.images(**mistake)
    write_records(study.records, tmp_path / "records.csv")
    with pytest.raises(ValueError, match="without their images"):
        Evaluation.load(tmp_path / "records.csv").rescore("ssim")


def test_the_phase_and_a_row_for_each_class(tmp_path):
    study = run()
    write_records(study.records, tmp_path / "records.csv")
    phases = read_records(tmp_path / "records.csv").query("attack == 'δ'")["phase"].tolist()
    assert phases == ["gentle"] * 4 + [""] * 4 + ["clean"] * 2
    summary = study.summary(by="label")
    assert summary.table.loc["δ", "robust_accuracy"].to_dict() == {0: 2 / 6, 1: 2 / 4}
    assert "worst case, class 1" in summary.to_markdown()
    assert "class 0" in run(models="mn").summary(by="label").to_latex(grid=True)


def test_provenance_is_readable_and_stored(tmp_path):
    provenance = run(folder=tmp_path, seed=3).provenance
    study = Evaluation.load(tmp_path)
    assert study.provenance == json.loads(json.dumps(provenance, allow_nan=False))
    assert (provenance["version"], provenance["seed"], provenance["images"]) == (__version__, 3, 10)
    attack = provenance["models"]["m"]["attacks"]["δ"]
    assert (attack["kind"], attack["threat"], attack["precision"]) == ("DeltaAttack", "Delta(eps=0.05)", ["float32"])
    assert 'The attack "δ" is DeltaAttack under Delta(eps=0.05) (max_iter=10), in float32.' in study.methods()

"""Paired comparisons, and the tables for a paper."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from art_ext import Evaluation

AWKWARD = r"[δ_1] 5% & \x{y}~$#"


def rows(model, attack, fooled, l2=1.0):
    prediction = np.array(fooled, int)
    known = {"label": 0, "clean_prediction": 0, "prediction": prediction, "success": prediction == 1, "l2": l2}
    return pd.DataFrame({"image": range(len(fooled)), "model": model, "attack": attack, **known})


# Fagerland, Lydersen and Laake's example (2014): 1 and 7 discordant pairs of 21.
FIRST, SECOND = [0] * 2 + [1] * 19, [0] + [1] + [0] * 7 + [1] * 12
L2 = np.random.default_rng(0).uniform(1, 2, (2, 21))


def test_two_attacks_are_paired_by_image():
    records = pd.concat([rows("m", "a", FIRST, L2[0]), rows("m", "b", [*SECOND, 1], [*L2[1], 9])[::-1]])
    table = Evaluation(records).compare("a", "b")
    expected = [21, 2 / 21, 8 / 21, -6 / 21, -0.508, -0.013, 2 * 9 / 256]
    assert table.loc["robust_accuracy"].tolist() == pytest.approx(expected, abs=5e-4)
    gaps = L2[0, 9:] - L2[1, 9:]
    interval = stats.t.interval(0.95, 11, gaps.mean(), stats.sem(gaps))
    assert table.loc["l2_mean", ["images", "difference", "low", "high"]].tolist() == pytest.approx(
        [12, gaps.mean(), *interval]
    )
    median = table.loc["l2_median"]
    assert median["low"] < median["difference"] == np.median(gaps) < median["high"]


def test_equal_attacks_do_not_differ():
    table = Evaluation(pd.concat([rows("m", "a", FIRST), rows("m", "b", FIRST)])).compare("a", "b")
    assert (table["difference"].tolist(), table["p"].tolist()) == ([0] * 3, [1] * 3)


@pytest.fixture
def study():
    runs = [("base", "a", FIRST, 1), ("base", "b", [1] * 21, 2), (AWKWARD, "a", SECOND, 4), (AWKWARD, "b", FIRST, 3)]
    return Evaluation(pd.concat(rows(*run) for run in runs))


def test_two_models_are_compared_under_the_attacks_that_both_met(study):
    extra = Evaluation(pd.concat([study.records, rows(AWKWARD, "c", [1] * 21)]))
    table = extra.compare(AWKWARD, "base").xs("robust_accuracy", level="measure")
    assert (21 * table["difference"]).to_dict() == pytest.approx({"a": 6, "b": 2, "worst case": 1})
    base = extra.summary().to_latex(grid=True, intervals=False).splitlines()[4]
    assert base.replace("&", " ").split() == ["base", "9.5", "0.0", "–", "–", r"\\"]
    with pytest.raises(ValueError, match="two of the attacks"):
        study.compare("a", "base")


def bold(latex):
    return re.findall(r"\\textbf\{(.*?)\}", latex)


def test_the_best_is_bold(study):
    summary = study.summary()
    assert bold(summary.to_latex(grid=True)) == ["38.1", "9.5", "4.8"]
    assert bold(summary.to_latex(columns=["robust_accuracy", "l2"])) == ["1.00", "0.0", "9.5", "3.00"]
    assert bold(summary.to_latex(grid=True, bold=False)) == []
    lines = summary.to_latex(compare=(AWKWARD, "base"), intervals=False).splitlines()
    assert re.findall(r"& +([\d.]+)", "".join(lines[-4:-2])) == ["28.6", "9.5", "4.8", "0.070", "0.500", "1.000"]
    with pytest.raises(ValueError, match="no column 'ssim'"):
        summary.to_latex(columns="ssim")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_the_tables_compile_and_fit_a_two_column_article(study, tmp_path):
    summary = Evaluation(study.records.replace({AWKWARD: r"[δ_%&\{~$#"})).summary(at={"l2": 3.5})
    plain = Evaluation(study.records.replace({AWKWARD: "ours"})).summary()
    narrow = [
        plain.to_latex(compare=("ours", "base")),
        plain.to_latex(columns=["robust_accuracy", "l2"]),
        summary.to_latex(grid=True, intervals=False, columns="l2"),
    ]
    body = "".join(rf"\begin{{table}}\centering {table}\end{{table}}" for table in narrow)
    body += rf"\begin{{table*}}\centering\scriptsize {study.summary(metrics=[]).to_latex()}\end{{table*}}"
    source = (
        rf"\documentclass[twocolumn]{{article}}\usepackage{{booktabs}}\begin{{document}}Text.{body}\end{{document}}"
    )
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", check=False)
    assert log.returncode == 0, log.stdout
    assert "Overfull" not in log.stdout

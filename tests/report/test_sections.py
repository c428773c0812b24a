"""The arithmetic behind the report's tables and verdicts, and the files that it exports."""

import json
import re
import shutil
from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from art_ext import __version__
from report import columns, store
from report.evidence import SEPARATE, Evidence
from report.exhibits import FigureExhibit, TableExhibit, markdown_table
from report.experiments.plan import THREATS
from report.pages import BOOK
from report.sections import (
    accuracy,
    claims,
    contrast,
    deviations,
    distortion,
    galleries,
    judges,
    least_budget,
    notebooks,
    strength,
    theory,
    thesis,
    training,
    visibility,
)
from report.store import COMMITTED, ROOT
from report.style import paper_style
from report.training.assess import DOUBTS
from report.wording import digits

FAILED, WRONG = "failed", "wrong"


def records(**runs):
    """Records from each threat's 1 - SSIM per image."""
    names = {"delta": "δ", "flow": "StAdv", "both": "δ+StAdv"}
    return pd.DataFrame(
        {
            "network": "normal",
            "attack": names[threat],
            "image": image,
            "label": 0,
            "clean_prediction": int(value == WRONG),
            "prediction": int(value != FAILED),
            "success": value != FAILED,
            "ssim": {FAILED: 1, WRONG: np.nan}[value] if isinstance(value, str) else 1 - value,
        }
        for threat, values in runs.items()
        for image, value in enumerate(values)
    )


MIXED = records(
    delta=[0.4, FAILED, FAILED, 0.1, FAILED, WRONG],
    flow=[0.2, 0.3, FAILED, FAILED, FAILED, WRONG],
    both=[0.1, 0.1, 0.5, FAILED, FAILED, WRONG],
)


def test_the_ratio_takes_the_better_part_and_counts_failures_as_infinite():
    ratios = thesis.quieter_by(visibility.distortion_needed(MIXED, "ssim"), "δ+StAdv", ("δ", "StAdv"))
    assert ratios.to_dict() == pytest.approx({0: 2, 1: 3, 2: np.inf, 3: 0})


def test_a_combination_must_beat_each_part_and_ties_do_not_count():
    runs = records(delta=[0.5] * 6, flow=[0.5, 0.5, 0.5, 0.1, FAILED, 0.05], both=[0.1] * 6)
    # Against δ it wins six of six, and against the flow four of five.
    assert thesis.beats_each_part(visibility.distortion_needed(runs, "ssim"), "δ+StAdv") == pytest.approx(6 / 32)


def test_a_gain_in_the_minimised_metric_is_not_taken_for_one_under_a_judge(evidence):
    runs = records(delta=[0.4] * 12, flow=[0.2] * 12, both=[0.1] * 12).assign(method="ssim")
    # The judges find the combination twice as loud as δ, and as loud as the flow.
    runs["flip"] = np.where(runs["attack"] == "δ", 0.01, 0.02)
    runs["cvvdp"] = 10 - runs["flip"]
    made = copy(evidence)
    made.experiments = {name: replace(own, records=runs) for name, own in evidence.experiments.items()}
    facts = thesis.section(made).facts
    assert facts["gains"][["ratio", "wins"]].to_numpy().tolist() == [[pytest.approx(2), True]]
    assert facts["judged"][["ratio", "wins"]].to_numpy().tolist() == [[pytest.approx(0.5), False]] * 2


def test_judges_compare_each_attack_with_the_search_on_the_same_images():
    search = records(both=[0.8, 0.4, 0.2, FAILED, WRONG, 0.9]).assign(method="search")
    quiet = records(both=[0.1, 0.1, 0.1, FAILED, WRONG])
    runs = pd.concat([search, *(quiet.assign(method=method) for method in judges.MINIMISED)])
    found = judges.quieter_than_the_search(runs.assign(lpips_vgg=1.0, cvvdp=9.0, flip=0.1)).set_index("judge")
    assert found.loc["ssim", "ratio"].tolist() == pytest.approx([4] * 4)
    assert (found.loc["flip", "ratio"] == 1).all()
    assert (found["images"] == 3).all()


def test_the_least_budget_leaves_out_wrong_images_and_counts_survivors_as_infinite(evidence):
    runs = MIXED.assign(scale=np.where(MIXED["success"], (1 - MIXED["ssim"]).fillna(0), np.inf))
    made = copy(evidence)
    made.experiments = {"least_budget": replace(evidence.experiments["least_budget"], records=runs)}
    made.experiments["accuracy"] = evidence.experiments["accuracy"]
    medians = least_budget.section(made).facts["medians"].loc["normal"]
    assert medians["scale"].to_dict() == pytest.approx({"δ": np.inf, "StAdv": np.inf, "δ+StAdv": 0.5})
    assert medians.loc["δ+StAdv", "scale_ratio"] == pytest.approx(2.5)


def test_a_trained_network_is_quoted_at_its_lowest_accuracy(evidence):
    kept = pd.read_csv(COMMITTED / "training" / "full_budget.csv")
    lowest = training.section(evidence).facts["lowest"]["full_budget"]
    assert lowest == pytest.approx(kept[["trained", *DOUBTS]].all(axis=1).mean())
    assert lowest < kept["trained"].mean()


@pytest.mark.parametrize("snippet", sorted((ROOT / "figures").glob("*.tex")), ids=lambda path: path.stem)
def test_a_snippet_can_stand_in_someone_elses_paper(snippet):
    text = snippet.read_text(encoding="utf-8")
    assert "Jordan et al. (2019)" in text
    assert r"art\_ext" in text
    assert re.findall(r"\b(?:the paper|ours?|we)\b", text, re.IGNORECASE) == []


def test_holms_correction():
    assert thesis.holm(pd.Series([0.04, 0.01, 0.03, 0.9])).tolist() == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize(
    ("paper", "least", "expected"),
    [(0.009, 0.001, claims.HOLDS), (0.2, 0.001, claims.CORRECTED), (0.2, 0.02, claims.FAILS)],
)
def test_the_verdict_on_imperceptibility_follows_every_threat_but_the_pose(paper, least, expected):
    table = {"δ": (0.001, 0.001, 0.001), "StAdv": (paper, 0.5, least), "affine": (0.7, 0.7, 0.7)}
    medians = pd.DataFrame(table, ["paper", "search", "ssim"]).unstack().rename_axis(["attack", "method"])
    assert claims.on_visibility(medians).verdict == expected


def test_accuracy_counts_images_that_are_right_before_and_after():
    expected = {"none": 5 / 6, "δ": 3 / 6, "StAdv": 3 / 6, "δ+StAdv": 2 / 6}
    assert accuracy.accuracies(MIXED).loc["normal", "accuracy"].to_dict() == pytest.approx(expected)
    assert accuracy.beyond_the_parts(MIXED).drop(columns="network").iloc[0].to_dict() == {
        "correct": 5,
        "by_a_part": 3,
        "broken": 3,
        "only_combination": 1,
        "only_a_part": 1,
    }


def test_a_training_run_counts_the_epochs_and_minutes_of_its_warm_up(tmp_path):
    for name, after, seconds in (("first", None, [0, 60, 30]), ("second", "first", [0, 90])):
        history = [{"epoch": epoch, "seconds": spent} for epoch, spent in enumerate(seconds)]
        record = {"format_version": 1, "recipe": {"after": after}, "device": "cpu", "history": history}
        (tmp_path / f"{name}.json").write_text(json.dumps(record))
    (tmp_path / "second.csv").write_text("image,clean,trained\n7,1,1\n8,1,0\n9,1,0\n10,0,0\n")
    run = training.Run.read(tmp_path, "second")
    assert (run.history["epoch"].tolist(), run.minutes) == ([0, 1, 2, 2, 3], 3)
    assert run.accuracies()["accuracy"].to_dict() == {"clean": 0.75, "trained": 0.25}


def test_a_gallery_prefers_the_papers_successes_and_puts_wrong_images_last():
    paper = records(delta=[WRONG, FAILED, FAILED, 0.1, 0.1]).assign(method="paper")
    search = records(delta=[WRONG, FAILED, 0.2, 0.2, FAILED]).assign(method="search")
    cells = galleries.shown_cells(pd.concat([paper, search]), ["δ"])
    assert cells["method"].tolist() == ["paper", "paper", "search", "paper", "paper"]
    assert galleries.ranking(cells).tolist() == [3, 4, 2, 1, 0]


@pytest.fixture(scope="module")
def evidence():
    return Evidence(COMMITTED)


@pytest.mark.parametrize(
    ("change", "key", "expected"),
    [
        ({}, "lemma1", claims.HOLDS),
        ({"lemma1_error": 0.5}, "lemma1", claims.FAILS),
        ({"lemma2_violations": 1}, "lemma2", claims.FAILS),
        ({"lemma3_violations": 1}, "lemma3", claims.FAILS),
        ({}, "theorem1", claims.CORRECTED),
        ({"ties_within_delta": 0}, "theorem1", claims.HOLDS),
        ({"witnessed": 1}, "theorem1", claims.FAILS),
    ],
)
def test_the_verdicts_on_the_theory_follow_the_measurements(evidence, change, key, expected):
    found = claims.on_theory(theory.section(evidence).facts | change)
    assert {claim.key: claim.verdict for claim in found}[key] == expected


@pytest.mark.parametrize(
    ("lacking", "expected"),
    [([0, 0, 0, 0], claims.HOLDS), ([0, 0, 9, 9], claims.CORRECTED), ([1, 1, 9, 9], claims.FAILS)],
)
def test_the_verdict_on_every_image_follows_the_counts(evidence, lacking, expected):
    facts = contrast.section(evidence).facts
    facts["readings"] = facts["readings"].assign(lacking_as_printed=lacking)
    assert {claim.key: claim.verdict for claim in claims.on_contrast(facts)}["both_kinds"] == expected


def test_our_papers_optimiser_is_within_a_fifth_of_the_authors_library(evidence):
    table = deviations.section(evidence).facts["library"]
    assert len(table) == 12
    assert (table["dissimilarity"] / table["library_dissimilarity"]).between(0.8, 1.2).all()


def test_no_combination_is_louder_than_its_better_part_in_the_minimised_metric(evidence):
    assert thesis.section(evidence).facts["gains"]["ratio"].min() > 1 / 1.05


def test_autoattack_is_compared_image_by_image():
    # Its stored outcomes on these images are: survived, wrong, broken, broken, survived.
    ours = pd.DataFrame({"image": range(1000, 1005), "success": [True, True, False, False, False]})
    row = strength.compared("delta_l2", ours, 50)
    counts = [row[key] for key in ("survivors", "autoattack_survivors", "only_ours", "only_autoattack", "passes")]
    assert counts == [3, 2, 1, 2, 10]


@pytest.mark.slow
def test_results_without_the_later_experiments_columns_and_pictures_still_draw(evidence, tmp_path):
    for name, experiment in evidence.experiments.items():
        kept = experiment.records.drop(columns=["ssim_authors", "cvvdp", "flip"], errors="ignore")
        if name in ("imagenet", "tradeoff"):
            later = kept["method"] == "ssim" if name == "imagenet" else kept["network"] != "stadv_delta"
            kept = kept[~later & kept["attack"].isin(THREATS)]
        if name not in SEPARATE:
            store.write(tmp_path, name, replace(experiment, records=kept))
    earlier = Evidence(tmp_path)
    assert earlier.borrowed == list(SEPARATE)
    assert len(visibility.section(earlier).exhibits[0].data.groupby(["network", "method"])) == 5
    facts = thesis.section(earlier).facts
    assert len(facts["gains"]) == 5
    pd.testing.assert_frame_equal(facts["judged"], thesis.section(evidence).facts["judged"])
    assert set(galleries.section(earlier).exhibits[3].data["method"]) <= {"paper", "search"}
    assert "Their form" not in distortion.section(earlier).exhibits[1].cells


def test_threats_are_compared_only_on_the_images_that_all_of_them_attacked(evidence):
    uneven, stored = copy(evidence), evidence.experiments["least_visible"]
    fewer = replace(stored, records=stored.records[stored.records["image"] < 4010])
    uneven.experiments = evidence.experiments | {"least_visible": fewer}
    needed = visibility.distortion_needed(visibility.least_visible_runs(uneven)["delta", "ssim"], "ssim")
    assert needed.shape == (10, 8)
    assert needed.notna().all(axis=None)


def test_the_committed_accuracy_table_comes_from_the_committed_results(evidence, tmp_path):
    table = accuracy.section(evidence).exhibits[0]
    table.save(tmp_path)
    for name in table.files:
        assert (tmp_path / name).read_bytes() == (ROOT / "figures" / name).read_bytes(), "Run `make report`."


def test_the_training_chapter_prefers_the_given_results(evidence, tmp_path):
    own = tmp_path / "training"
    own.mkdir()
    shutil.copy(COMMITTED / "training" / "delta.json", own)
    elsewhere = copy(evidence)
    elsewhere.folder = tmp_path
    with pytest.raises(ValueError, match="--assess"):
        training.section(elsewhere)
    pd.read_csv(COMMITTED / "training" / "delta.csv").assign(trained=1).to_csv(own / "delta.csv", index=False)
    facts = training.section(elsewhere).facts
    assert facts["accuracy"].loc["delta", "trained"] == 1
    assert facts["committed"] == [name for name in training.REPORTED_RECIPES if name != "delta"]


def test_our_networks_share_no_id_with_the_published_ones(evidence):
    ours = {name for exhibit in training.section(evidence).exhibits for name in exhibit.data.get("network", [])}
    assert ours <= set(columns.NETWORK_IDS) - set(evidence.records("accuracy")["network"])


def test_a_csv_column_needs_a_key():
    columns.check_columns("table", ["no_low", "l2_median_high"])
    with pytest.raises(ValueError, match="'speed_low' of table"):
        columns.check_columns("table", ["speed_low"])


def test_notebook_outputs_stay_apart_from_our_runs(evidence):
    (table,) = notebooks.section(evidence).exhibits
    cells = table.cells.set_index(["Training", "Source"])
    assert cells.loc["δ-trained", "notebook output 352289e"].tolist() == ["82.7", "39.1", "24.9", "5.2"]
    assert table.data.groupby("network")["method"].agg(set).to_dict()["authors_delta"] == {"notebook"}


@pytest.mark.parametrize(
    ("versions", "expected"), [({"art_ext": __version__}, []), ({"art_ext": "0.0.1"}, ["0.0.1"]), ({}, ["0.1.0"])]
)
def test_only_results_of_another_version_are_flagged(evidence, versions, expected):
    made = copy(evidence)
    made.experiments = {"paper": replace(evidence.experiments["paper"], shards={"a": {"versions": versions}})}
    assert made.older_versions == expected


def test_a_figure_is_saved_with_truetype_fonts_and_the_same_bytes_each_time(tmp_path):
    def saved():
        with paper_style():
            figure = Figure(figsize=(3, 2), layout="constrained")
            figure.subplots().set(xlabel="δ")
            exhibit = FigureExhibit("plot", "A caption.", figure, alt="Empty axes.")
            exhibit.save(tmp_path)
        return {name: (tmp_path / name).read_bytes() for name in exhibit.files}

    files = saved()
    assert files == saved()
    assert b"/FontFile2" in files["plot.pdf"]
    assert not re.search(rb"/Type3|CreationDate", files["plot.pdf"])
    assert rb"\label{fig:plot}" in files["plot.tex"]


def test_text_stays_text_in_a_table(tmp_path):
    cells = pd.DataFrame({"Model": ["=a_b|c"], "Share": ["5%"]})
    TableExhibit("table", "δ & 100%", cells, cells).save(tmp_path)
    latex = (tmp_path / "table.tex").read_text()
    assert r"\caption{$\delta$ \& 100\%}" in latex
    assert r"=a\_b\textbar{}c & 5\% \\" in latex
    assert "'=a_b|c" in (tmp_path / "table.csv").read_text()
    assert markdown_table(cells).splitlines()[-1] == r"| =a\_b\|c | 5% |"


def test_numbers_keep_their_significant_digits():
    values = [0.00012345, 0.1, 0.9996, 25, 1234.5, np.inf, np.nan]
    assert [digits(value) for value in values] == ["0.000123", "0.100", "1.00", "25.0", "1230", "∞", "–"]


@pytest.mark.parametrize("page", sorted(BOOK.glob("*.md")), ids=lambda page: page.name)
def test_no_number_in_the_prose_is_typed(page):
    not_prose = r"\A---.*?---|```.*?```|`.*?`|\{\{.*?\}\}|\{%.*?%\}|\$\$.*?\$\$|\$.*?\$|^:[^\n]*|\]\(.*?\)"
    names = r"(Figures?|Lemma|Theorem) \d( to \d)?|CIFAR-10|ResNet-32|TF32|arXiv:[\d.]+"
    assert re.findall(r"\S*\d\S*", re.sub(f"{not_prose}|{names}", "", page.read_text("utf-8"), flags=re.S | re.M)) == []

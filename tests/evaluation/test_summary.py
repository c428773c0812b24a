import csv
import io
import resource

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from pandas.testing import assert_frame_equal
from scipy import stats

from art_ext.evaluation import read_records, summarise, write_records
from art_ext.evaluation.statistics.intervals import mean_interval, median_interval, wilson_interval
from art_ext.evaluation.tables.escaping import escape_latex

NAMES = ["=1+1", "'quoted", "NA", "007", "a|b *c* <i>d</i> [e](f) `g` $h$ &amp; \\", "δ+StAdv", '@x,\n"y"']


def records(first="a", second="b"):
    """Five images: 4 is wrong to begin with, the first attack breaks 0 and 1, the second 1 and 2."""
    prediction = np.array([1, 1, 0, 0, 0, 0, 1, 1, 0, 1])
    return pd.DataFrame(
        {
            "image": [*range(5)] * 2,
            "attack": [first] * 5 + [second] * 5,
            "label": 0,
            "clean_prediction": [0, 0, 0, 0, 1] * 2,
            "prediction": prediction,
            "success": prediction != 0,
            "ssim": [0.9, 0.7, 0.1, 0.1, 1, 0.1, 0.8, 0.4, 0.1, 1 / 3],
            "psnr": [30.0, 20, 1, 1, 1, 1, 26, 10, 1, np.inf],
        }
    )


def test_summary_of_known_records():
    table = summarise(records()).table
    assert table.index.tolist() == ["a", "b", "worst case"]
    assert table["clean_accuracy"].tolist() == [0.8] * 3
    assert table["robust_accuracy"].tolist() == [0.4, 0.4, 0.2]
    assert table["count"].tolist() == [2, 2, 3]
    np.testing.assert_allclose(table["one_minus_ssim_median"], [0.2, 0.4, 0.2])
    np.testing.assert_allclose(table["psnr_mean"], [25, 18, 22])
    assert table.filter(regex="(mean|median)_(low|high)").isna().all(axis=None)
    assert "40.0 [11.8, 76.9]" in repr(summarise(records()))


def test_common_images_are_those_that_every_attack_breaks():
    table = summarise(records(), metrics="ssim", common=True).table
    assert table["count"].tolist() == [1, 1, 1]
    np.testing.assert_allclose(table["one_minus_ssim_mean"], [0.3, 0.2, 0.2])
    assert "psnr_mean" not in table


def test_worst_case_covers_only_images_that_met_every_attack():
    table = summarise(records().iloc[:7]).table
    assert table["images"].tolist() == [5, 2, 2]
    assert table["robust_accuracy"].tolist() == [0.4, 0.5, 0]


def test_no_successes_and_no_metrics():
    resisting = records().query("image == 3")
    assert summarise(resisting).table["psnr_median"].isna().all()
    assert "nan" not in repr(summarise(resisting))
    assert "Metric" not in repr(summarise(resisting, metrics=()))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (records(second="a"), "twice"),
        (records().drop(columns="label"), "lack the columns"),
        (records().iloc[:0], "empty"),
        (records(second=None), "gaps"),
        (records(second="worst case"), "another name"),
    ],
)
def test_unusable_records_are_refused(table, message):
    with pytest.raises(ValueError, match=message):
        summarise(table)


@pytest.mark.parametrize(("successes", "count"), [(0, 10), (3, 7), (100, 100), (4321, 10000)])
def test_wilson_interval_agrees_with_scipy(successes, count):
    low, high = wilson_interval(successes, count)
    assert (low, high) == pytest.approx(stats.binomtest(successes, count).proportion_ci(method="wilson"))
    assert 0 <= low <= successes / count <= high <= 1


def test_the_medians_interval_has_the_exact_ranks_and_bears_infinity():
    values = np.random.default_rng(0).normal(size=100)
    assert median_interval(values) == tuple(stats.quantile_test(values).confidence_interval())
    assert median_interval([1, 1, 1, np.inf, np.inf, np.inf]) == (1, np.inf)
    assert np.isnan([median_interval(range(5)), median_interval([]), mean_interval(range(9))]).all()


@pytest.mark.parametrize(
    ("interval", "count", "shape", "least"),
    [
        *((median_interval, count, stats.lognorm(1), 0.945) for count in (6, 9, 20, 600)),
        (mean_interval, 10, stats.norm(), 0.94),
        (mean_interval, 10, stats.lognorm(1), 0.91),
        (mean_interval, 20, stats.expon(), 0.94),
        (mean_interval, 20, stats.lognorm(1), 0.925),
        (mean_interval, 200, stats.lognorm(1.5), 0.93),
    ],
)
@pytest.mark.slow
def test_intervals_cover_the_truth(interval, count, shape, least):
    truth = shape.median() if interval is median_interval else shape.mean()
    low, high = np.array([interval(sample) for sample in shape.rvs((4000, count), random_state=0)]).T
    assert least <= ((low <= truth) & (truth <= high)).mean() <= 0.985


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text_in_every_export(name, tmp_path):
    write_records(records(name), tmp_path / "records.csv")
    assert_frame_equal(read_records(tmp_path / "records.csv"), records(name), check_exact=True)
    summary = summarise(records(name), metrics="ssim")
    summary.to_csv(tmp_path / "summary.csv")
    for file in tmp_path.iterdir():
        cell = next(csv.DictReader(io.StringIO(file.read_text("utf-8"))))["attack"]
        assert cell == ("'" + name if name[0] in "=@'" else name)
    tokens = MarkdownIt().enable("table").parse(summary.to_markdown())
    cell = [token for token in tokens if token.type == "inline"][8]
    assert [(part.type, part.content) for part in cell.children] == [("text", " ".join(name.split()))]
    assert "<i>" not in summary._repr_html_()
    assert escape_latex(name) in summary.to_latex()


def test_latex_escaping():
    assert escape_latex(r"[δ_1] 5% & \x{y}~L∞--") == (
        r"{[}$\delta$\_1{]} 5\% \& \textbackslash{}x\{y\}\textasciitilde{}L$\infty$-{}-"
    )
    lines = summarise(records()).to_latex().splitlines()
    assert [lines[1], lines[3], lines[-2]] == [r"\toprule", r"\midrule", r"\bottomrule"]


def test_records_of_another_format_version_are_refused(tmp_path):
    records().assign(format_version=2).to_csv(tmp_path / "records.csv")
    with pytest.raises(ValueError, match="format version 1"):
        read_records(tmp_path / "records.csv")


@pytest.mark.parametrize(
    ("at", "robust"),
    [({"ssim": 0.25}, [0.6, 0.6, 0.4]), ({"psnr": 20}, [0.4, 0.6, 0.4]), ({"ssim": 0.25, "psnr": 28}, [0.6, 0.8, 0.6])],
)
def test_only_successes_within_a_distortion_count(at, robust):
    summary = summarise(records(), at=at)
    assert summary.table["robust_accuracy"].tolist() == robust
    assert summary.table["count"].tolist() == [round(4 - 5 * share) for share in robust]
    assert summary.table["robust_accuracy_low"].iloc[0] == wilson_interval(5 * robust[0], 5)[0]
    assert "Robust % at " in repr(summary)


def test_a_change_of_exactly_the_limit_counts():
    change = float(np.float32(0.9) + np.float32(1 / 255) - np.float32(0.9))
    assert change != 1 / 255
    assert summarise(records().assign(linf=change + 6e-8), at={"linf": 1 / 255}).table["count"].tolist() == [2, 2, 3]
    for at, message in [({"lpips": 0.1}, "no metric"), ({"ssim": -1}, "0 or more")]:
        with pytest.raises(ValueError, match=message):
            summarise(records(), at=at)


@pytest.mark.parametrize("name", ["a\r=1+1", " a ", "a\r\nb", "1;2", "'"])
def test_models_files_and_attacks_keep_their_names_in_csv(name, tmp_path):
    table = records(name, name.strip() + "b").assign(model=name, file=name, defence="none")
    write_records(table, tmp_path / "records.csv")
    assert_frame_equal(read_records(tmp_path / "records.csv"), table, check_exact=True)
    assert len(list(csv.reader(io.StringIO(summarise(table).to_csv(), newline="")))) == 4


RESAVED = {
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t").replace("True", "TRUE").replace("False", "FALSE"),
    "header": lambda text: text.replace("clean_prediction", "Clean Prediction").replace("image", "\ufeffIMAGE"),
    "spaces": lambda text: text.replace(",", " , "),
    "one space": lambda text: text.replace(",a,", ",a ,", 1),
    "title": lambda text: "My results\n,,,\n" + text.replace("\n", "\n\n") + ",,,,,,,,\n",
    "empty column": lambda text: text.replace("\n", ",\n"),
    "bare return": lambda text: text.replace("\n", "\r"),
}


@pytest.mark.parametrize("form", RESAVED)
def test_records_that_a_spreadsheet_saved_again_read_the_same(form, tmp_path):
    write_records(records(), path := tmp_path / "records.csv")
    path.write_bytes(RESAVED[form](path.read_text()).encode())
    assert_frame_equal(read_records(path), records(), check_exact=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("30.0", '"1,234"', "Row 2 .* decimals or thousands"),
        ("True", "maybe", "Row 2 .* 'maybe' under `success`"),
        ("\n3,", "\n3.5,", "Row 5 .* whole number"),
        ("inf,1\n", "in", "Row 11 .* 'in' under `psnr`"),
        ("label", "truth", r"columns \['label'\]"),
        ("ssim", "PSNR", "two columns"),
    ],
)
def test_ambiguous_records_name_the_file_and_the_cause(old, new, message, tmp_path):
    write_records(records(), path := tmp_path / "mine.csv")
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=message) as error:
        read_records(path)
    assert "mine.csv" in str(error.value)


@pytest.mark.parametrize("name", ["~/records.csv", "~/new/records.csv.gz", "~/records.csv.zip"])
def test_files_may_be_packed_and_in_the_home_folder(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_records(records(), name)
    assert_frame_equal(read_records(name), records(), check_exact=True)
    summarise(records()).to_csv(name)
    assert pd.read_csv(tmp_path / name[2:])["robust_accuracy"].tolist() == [0.4, 0.4, 0.2]


def test_a_full_disk_is_named_and_keeps_the_old_file(tmp_path):
    write_records(records(), path := tmp_path / "mine.csv")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        for write in (lambda: write_records(records("c"), path), lambda: summarise(records()).to_latex(path)):
            with pytest.raises(OSError, match=r"mine\.csv"):
                write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_frame_equal(read_records(path), records())
    assert list(tmp_path.iterdir()) == [path]

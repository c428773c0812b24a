import io
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from evaluation_cases import QUICK, X, Y, brightness_classifier, towards_grey

from art_ext import plots
from art_ext.evaluation import evaluate

AWKWARD = r"_a $\nope$"

loose_curve = partial(plots.accuracy_curve, loose=True)


@pytest.fixture(scope="module")
def evaluation():
    attacks = {AWKWARD: towards_grey(0.025), "strong": towards_grey(0.15), "idle": towards_grey(0.001)}
    return evaluate(brightness_classifier(), X, Y, attacks, **QUICK | {"metrics": ("linf", "psnr"), "keep": 10})


@pytest.fixture
def records(evaluation):
    return pd.read_csv(io.StringIO(evaluation.records.to_csv()))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(("metric", "step"), [("linf", 0.025), ("psnr", -20 * np.log10(0.025))])
def test_accuracy_falls_from_clean_to_robust_at_the_attacks_distortion(records, metric, step):
    figure = loose_curve(records, metric)
    figure.draw_without_rendering()
    (ax,) = figure.axes
    assert [(line.get_ydata()[0], line.get_ydata()[-1]) for line in ax.lines] == [(80, 60), (80, 30), (80, 80)]
    assert ax.lines[0].get_xdata()[1] == pytest.approx(step, rel=1e-4)
    assert len(figure.legends[0].get_texts()) == 3


def test_distortion_shows_only_successes_on_the_given_axes(records):
    figure, ax = plt.subplots()
    assert plots.distortion(records, "linf", ax=ax) is figure
    figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_yticklabels()][1:] == ["strong (n = 5)", "idle (n = 0)"]
    np.testing.assert_allclose([box.get_path().vertices[0, 0] for box in ax.patches[:2]], [0.025, 0.15], 1e-4)


@pytest.mark.parametrize("plot", [loose_curve, plots.distortion])
def test_charts_bear_no_successes_and_name_the_backbone(records, plot):
    figure = plot(records.query("attack == 'idle'").rename(columns={"linf": "lpips_vgg"}), "lpips")
    figure.draw_without_rendering()
    assert figure.axes[0].get_xlabel().endswith("LPIPS (VGG)")
    with pytest.raises(ValueError, match="no metric 'ssim'"):
        plot(records)


@pytest.mark.parametrize("side_by_side", [False, True])
def test_gallery_shows_images_magnified_differences_and_failures(side_by_side):
    x = np.full((2, 4, 6, 3), 51, np.uint8)
    figure = plots.gallery(
        x,
        {AWKWARD: x - 10},
        success={AWKWARD: [True, False]},
        predictions={AWKWARD: ["a very long name " * 9] * 2},
        magnify=10,
        side_by_side=side_by_side,
        clip_values=(0, 255),
        channels_first=False,
    )
    figure.draw_without_rendering()
    shown = [ax.images[0].get_array().mean() for ax in figure.axes]
    np.testing.assert_allclose(shown, np.repeat([0.2, 41 / 255, 0.5 - 100 / 255], 2), rtol=1e-5)
    assert [len(ax.texts) for ax in figure.axes] == [0, 0, 0, 1, 0, 1]
    first, second = (ax.xaxis.label.get_window_extent() for ax in figure.axes[2:4])
    assert not first.overlaps(second)
    assert figure.axes[2].yaxis.label.get_window_extent().x0 >= 0


def test_each_difference_is_scaled_by_itself_and_says_by_how_much():
    x = np.full((3, 1, 20, 20), 0.5)
    x_adv = x + np.reshape([1e-4, 0.1, 0], (3, 1, 1, 1))
    x_adv[0, 0, 0, 0] = 1
    differences = plots.gallery(x, {"a": x_adv}).axes[6:]
    assert [ax.get_xlabel() for ax in differences] == ["× 5000", "× 5", "none"]
    np.testing.assert_allclose([ax.images[0].get_array().mean() for ax in differences], [1, 1, 0.5])


def test_long_labels_are_shown_whole(records):
    name = "a ResNet-50 that was trained against additions and flows, under the least visible attack " * 2
    renamed = records.replace({"attack": {"strong": name}})
    gallery = plots.gallery(X[:4], {name: X[:4]}, labels=[name] * 4, predictions={name: [name] * 4})
    for figure in (plots.distortion(renamed, "linf"), loose_curve(renamed, "linf"), gallery):
        figure.draw_without_rendering()
        texts = [text for text in figure.findobj(plt.Text) if "ResNet" in text.get_text()]
        boxes = [text.get_window_extent() for text in texts]
        assert texts
        assert all("".join(name.split()) in "".join(text.get_text().split()) for text in texts)
        assert all(figure.bbox.padded(1).count_contains(box.corners()) == 4 for box in boxes)
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.parametrize("plot", [loose_curve, plots.distortion])
def test_an_outlier_is_counted_and_does_not_stretch_the_axis(records, plot):
    usual = plot(records, "linf").axes[0].get_xlim()
    records.loc[records.query("attack == 'strong'").index[0], "linf"] = 1e-9
    (ax,) = plot(records, "linf").axes
    assert ax.get_xlim() == pytest.approx(usual, rel=1e-4)
    assert ax.get_xlabel().endswith("(1 beyond the axis)")
    ax.set_xlim(1e-10, 1)
    assert ax.get_xlabel().endswith("L∞")


def test_several_models_are_drawn_apart():
    models = {"m": brightness_classifier(), "n": brightness_classifier()}
    evaluation = evaluate(models, X, Y, {"a": towards_grey(0.025)}, **QUICK)
    for plot in (loose_curve, plots.distortion):
        assert [ax.get_title("left") for ax in plot(evaluation.records).axes] == ["m", "n"]
    assert len({ax.lines[0].get_color() for ax in loose_curve(evaluation.records).axes}) == 1
    together = loose_curve(evaluation.records, ax=plt.figure().add_subplot()).axes[0]
    assert [line.get_label() for line in together.lines] == ["m: a (upper bound)", "n: a (upper bound)"]
    for model, titles in ((None, {"m: a", "n: a", "original"}), ("n", {"a", "n\noriginal"})):
        axes = plots.evaluation_gallery(evaluation, model=model).axes
        assert {ax.get_ylabel() for ax in axes} == {"", *titles}


def test_gallery_of_an_evaluation_leaves_out_wrong_images(evaluation):
    axes = plots.evaluation_gallery(evaluation, ["dark", "light"]).axes
    assert len(axes) == 8 * 7
    assert [axes[index].get_xlabel() for index in (0, 8, 10)] == ["light", "dark", "light"]
    assert [len(ax.texts) for ax in axes[8:16]] == [0, 0, 1, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": X * 255}, "outside clip_values"),
        ({"x": X[:2]}, "shape of x"),
        ({"channels_first": False}, "grey or RGB"),
        ({"success": {"b": Y}}, "success must map"),
        ({"labels": "ab"}, "labels must have 10"),
        ({"width": 1}, "do not fit"),
    ],
)
def test_gallery_refuses_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        plots.gallery(**{"x": X, "adversarial": {"a": X}} | options)


def test_no_pdf_has_type_3_fonts(records, tmp_path):
    for figure in (loose_curve(records, "linf"), plots.distortion(records, "linf"), plots.gallery(X[:2], {"a": X[:2]})):
        figure.savefig(tmp_path / "figure.pdf")
        assert b"/Type3" not in (content := (tmp_path / "figure.pdf").read_bytes())
        assert b"/FontFile2" in content

import numpy as np
import pytest
from PIL import Image

from art_ext import Evaluation
from art_ext.cli import main
from art_ext.evaluation import read_records

NETWORKS = """
import torch
from evaluation_cases import brightness_classifier

def bare():
    return brightness_classifier((3, 12, 12)).model

def wrapped():
    return brightness_classifier((3, 12, 12))
"""
COMMAND = "evaluate --model my_networks:bare --images photos --out study --metrics linf ssim"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "absent")
    (tmp_path / "my_networks.py").write_text(NETWORKS)
    for label, level in [(0, 20), (0, 126), (1, 131), (1, 250)]:
        (tmp_path / "photos" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (12, 12), (level,) * 3).save(tmp_path / "photos" / str(label) / f"{level:03}.png")


def test_one_command_leaves_a_study_and_the_next_adds_to_it(tmp_path, capsys):
    assert main(f"{COMMAND} --eps 2/255 --flow 0.5 --max-iter 9".split()) == 0
    assert "75.0 [30.1, 95.4]" in capsys.readouterr().out
    first = read_records("study/records.csv")
    assert first[["file", "success"]].to_numpy().tolist()[:2] == [["0/020.png", False], ["0/126.png", True]]
    saved = {path.name for path in (tmp_path / "study").iterdir()}
    assert {"summary.tex", "accuracy.tex", "summary.md", "accuracy.pdf", "distortion.pdf", "gallery.png"} < saved

    assert main(f"{COMMAND} --eps 2/255 --flow 0.5 --max-iter 9 --model my_networks:wrapped".split()) == 0
    study = Evaluation.load("study")
    assert np.array_equal(study.records["seconds"][::2], first["seconds"])
    assert study.summary().table["robust_accuracy"].tolist() == [0.75, 0.75]
    assert "my\\_networks:wrapped" in (tmp_path / "study" / "accuracy.tex").read_text()


def test_colour_l2_a_smooth_flow_and_a_budget_of_distortion():
    threat = "--brightness 0.1 --hue 5 --eps 0.01 --norm 2 --flow 0.5 --spacing 4"
    assert main(f"{COMMAND} flow_roughness {threat} --ssim-budget 0.001 --max-iter 60".split()) == 0
    records = read_records("study/records.csv")
    assert records["attack"][0] == "hue 5 + brightness 0.1 + δ L2 0.01 + flow 0.5 every 4, ssim within 0.001, 60 steps"
    assert records["success"].tolist() == [False, True, True, False]
    assert (1 - records["ssim"]).max() <= 0.001
    assert records["flow_roughness"].notna().all()


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("", "Give a budget"),
        ("--eps 8", "such as 8/255"),
        ("--eps 1/0", "--eps"),
        ("--flow -1", "--flow"),
        ("--eps 0.1 --images nowhere", "nowhere is not a folder"),
        ("--eps 0.1 --model resnet", "module:function"),
        ("--eps 0.1 --model timm/resnet19", "no model 'resnet19'"),
        ("--eps 0.1 --model my_networks:absent", "no attribute 'absent'"),
        ("--eps 0.1 --metrics sim", "no metric 'sim'"),
        ("--eps 0.1 --out photos/study", "lies in --images"),
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_exit(mistake, cause, capsys):
    with pytest.raises(SystemExit) as stop:
        raise SystemExit(main(f"{COMMAND} {mistake}".split()))
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code
    assert cause in line

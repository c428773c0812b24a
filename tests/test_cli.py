import io
import json
import os
import subprocess
import sys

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

def grey():
    return torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), brightness_classifier().model)

def channels_last():
    return brightness_classifier((12, 12, 3), channels_first=False)

def bare_channels_last():
    return torch.nn.Sequential(torch.nn.Linear(3, 1), brightness_classifier().model)

def smaller():
    return brightness_classifier((3, 11, 11))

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


def test_each_model_gets_its_own_images_and_says_how(tmp_path, capsys):
    models = " ".join(
        f"--model my_networks:{name}" for name in ("grey", "channels_last", "bare_channels_last", "smaller")
    )
    assert main(f"{COMMAND} --eps 2/255 --max-iter 3 {models} --mean 0 --std 1".split()) == 0
    printed = capsys.readouterr().out
    assert "grey: 12 x 12 px, grey, centre crop; mean 0, std 1; classes by their indices: 0 = 0, 1 = 1" in printed
    assert "smaller: 11 x 11 px" in printed
    accuracy = Evaluation.load("study").summary().table["robust_accuracy"].droplevel(1)
    assert accuracy[["my_networks:bare", "my_networks:channels_last", "my_networks:smaller"]].tolist() == [0.75] * 3
    assert (tmp_path / "study" / "gallery-5.png").exists()


def test_only_files_that_it_wrote_are_replaced(tmp_path, capsys):
    (out := tmp_path / "study").mkdir()
    mine = [out / name for name in ("gallery.png", "gallery-old.png", "records.csv", "summary.tex")]
    for path in mine[:3]:
        path.write_text("mine")
    assert main(f"{COMMAND} --eps 2/255 --max-iter 3".split()) == 0
    mine[3].write_text("mine")
    assert main(f"{COMMAND} --eps 4/255 --max-iter 3".split()) == 0
    assert [path.read_text() for path in mine] == ["mine"] * 4
    assert "The new one is summary.new.tex" in capsys.readouterr().err
    assert len(read_records(out / "records.new.csv")) == 8
    assert "4/255" in (out / "summary.md").read_text(encoding="utf-8")


def test_latin_1_names_the_home_folder_and_a_windows_code_page(tmp_path, monkeypatch):
    os.rename(b"photos/0/020.png", b"photos/0/caf\xe9.png")
    os.rename(b"photos/1", b"photos/\xe9t\xe9")
    os.rename(b"photos/0", b"photos/hiver")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), "cp1252"))
    assert main(f"{COMMAND} --eps 2/255 --max-iter 3 --images ~/photos --out ~/there".split()) == 0
    assert b"75.0 [30.1, 95.4]" in output.getvalue()
    assert read_records("there/records.csv")["file"][1] == "hiver/caf\\udce9.png"


def test_one_run_compares_parts_and_kinds_of_attack_under_short_names(tmp_path):
    models = "--model A=my_networks:bare --model B=my_networks:wrapped"
    options = "--eps 2/255 --flow 0.5 --parts --attack visible search budget --max-iter 9 --keep-all"
    assert main(f"evaluate {models} --images photos --out study --metrics ssim {options}".split()) == 0
    study = Evaluation.load("study")
    assert study.records["model"].unique().tolist() == ["A", "B"]
    assert study.records["attack"].unique().tolist() == [
        f"{threat}{kind}, 9 steps"
        for kind in ("", ", search", ", least budget")
        for threat in ("δ 2/255", "flow 0.5", "δ 2/255 + flow 0.5")
    ]
    assert json.loads((tmp_path / "study/provenance.json").read_bytes()) == study.provenance
    assert "12 x 12 px" in (tmp_path / "study/methods.txt").read_text(encoding="utf-8")
    assert (tmp_path / "study/budget.pdf").exists()
    assert study.rescore("linf").records["linf"].max() > 0


def test_help_does_not_wait_for_pytorch():
    program = "import sys; from art_ext.cli.options import make_parser; make_parser(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)

import re

import numpy as np
import pytest
from PIL import Image

from art_ext import demo
from art_ext.attacks import PAPER_ATTACKS


@pytest.mark.slow
def test_the_demo_prints_a_row_per_threat_and_saves_a_gallery(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("ART_EXT_DATA", raising=False)
    demo.main(["--images", "1", "--out", str(tmp_path / "new")])

    printed = capsys.readouterr().out
    assert re.match(r"Device: (cpu|cuda)", printed)
    rows = {row[0]: row[1:] for row in (re.split(r"\s{2,}", line) for line in printed.splitlines())}
    for name in PAPER_ATTACKS:
        images, clean, _, broken, metric, median, _ = rows[name]
        assert (images, clean.split()[0], metric) == ("1", "100.0", "1 - SSIM")
        if name != "affine":
            assert broken == "1"
            assert 0 < float(median.split()[0]) < 1
    with Image.open(tmp_path / "new" / "demo.png") as gallery:
        assert np.std(gallery.convert("L")) > 20


def test_no_images_is_a_usage_error(capsys):
    with pytest.raises(SystemExit):
        demo.main(["--images", "0"])
    assert "at least 1" in capsys.readouterr().err

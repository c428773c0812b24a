"""Redraw every figure and table from stored results, then build the book: ``python -m report.build``."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from art_ext.storage import as_path
from report.columns import check_columns
from report.devices import local_device
from report.evidence import Evidence
from report.exhibits import Exhibit
from report.pages import Pages
from report.sections import (
    accuracy,
    contrast,
    deviations,
    distortion,
    galleries,
    judges,
    least_budget,
    notebooks,
    rebuilding,
    strength,
    theory,
    thesis,
    tradeoff,
    training,
    visibility,
)
from report.sections.claims import claims
from report.store import COMMITTED, ROOT
from report.style import paper_style

SECTIONS = (
    *(theory, contrast, galleries, accuracy, notebooks, strength),
    *(distortion, visibility, judges, thesis, least_budget, tradeoff, training, deviations, rebuilding),
)


def draw(evidence: Evidence, figures: Path) -> Pages:
    """Write every exhibit and their index into ``figures``."""
    figures.mkdir(parents=True, exist_ok=True)
    facts: dict[str, Any] = {}
    exhibits: dict[str, Exhibit] = {}
    plt.switch_backend("agg")
    with paper_style():
        for module in SECTIONS:
            section = module.section(evidence)
            facts[module.__name__.rpartition(".")[2]] = section.facts
            for exhibit in section.exhibits:
                check_columns(exhibit.name, () if exhibit.data is None else exhibit.data.columns)
                exhibit.save(figures)
                exhibits[exhibit.name] = exhibit
                print(f"Drew {exhibit.name}", flush=True)
            plt.close("all")
    facts["claims"] = claims(facts, evidence.photos_model)
    for name in ("imagenet_model", "retrained", "borrowed", "older", "older_versions"):
        facts[name] = getattr(evidence, name)
    pages = Pages(facts, exhibits)
    pages.write_index(figures)
    return pages


def build_site(pages: Pages, figures: Path, folder: Path) -> None:
    """Build from nothing into ``folder/_build``, with warnings and broken references as errors."""
    output = folder / "_build"
    if output.exists():
        shutil.rmtree(output)
    pages.write_book(output / "source", figures)
    # An extension inspects every object in memory, which makes a deprecated one of PyTorch's warn.
    python = [sys.executable, "-W", "ignore:`torch.distributed.reduce_op`"]
    jupyter_book = [*python, "-c", "from jupyter_book.cli.main import main; main()"]
    subprocess.run([*jupyter_book, "build", output / "source", "--path-output", folder, "-W", "-n", "-q"], check=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m report.build", description=__doc__)
    parser.add_argument("--results", type=as_path, default=COMMITTED, metavar="DIR", help="from report.reproduce --out")
    parser.add_argument("--out", type=as_path, metavar="DIR", help="write figures/ and _build/ here instead")
    options = parser.parse_args(arguments)
    print(f"Device: {local_device()}, for the book's executed cells", flush=True)
    figures = (options.out or ROOT) / "figures"
    pages = draw(Evidence(options.results), figures)
    print("Building the book, which runs its tutorial", flush=True)
    build_site(pages, figures, options.out or ROOT / "report")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")

"""The command's tables and plots. It replaces only files that it wrote, and that nobody has changed since."""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from art_ext import plots
from art_ext.evaluation import Evaluation, write_records
from art_ext.evaluation.records import NOTHING
from art_ext.hashing import fingerprint
from art_ext.storage import replacing

LEDGER = ".written.json"


def save(study: Evaluation, classes: Mapping[str, Sequence[str]], metric: str, folder: Path) -> list[str]:
    """Returns what the user should know of it.

    :param classes: Their names, for some of the models.
    """
    summary, notes = study.summary(), []
    # Other attacks' distortion says little of the model, so it is drawn only where there is nothing better.
    is_quiet = ~study.records["minimised"].str.match(f"{NOTHING}|scale")
    quiet = study.records[is_quiet | ~is_quiet.groupby(study.records["model"]).transform("any")]
    writers: dict[str, Callable[[Path], object]] = {
        "records.csv": partial(write_records, study.records),
        "summary.csv": summary.to_csv,
        "summary.md": summary.to_markdown,
        "summary.tex": summary.to_latex,
        "accuracy.tex": partial(summary.to_latex, columns=["clean_accuracy", "robust_accuracy"], grid=True),
        "accuracy.pdf": partial(_draw, partial(plots.accuracy_curve, quiet, metric, loose=True)),
        "distortion.pdf": partial(_draw, partial(plots.distortion, quiet, metric)),
    }
    writers["provenance.json"] = partial(_write, json.dumps(study.provenance, indent=1))
    writers["methods.txt"] = partial(_write, study.methods())
    if study.records["scale"].notna().any():
        writers["budget.pdf"] = partial(_draw, partial(plots.budget_curve, study.records))
    for index, model in enumerate(study.records["model"].unique(), 1):
        gallery = partial(plots.evaluation_gallery, study, classes.get(model), model=model)
        writers["gallery.png" if index == 1 else f"gallery-{index}.png"] = partial(_draw, gallery)
    ledger = json.loads((folder / LEDGER).read_bytes()) if (folder / LEDGER).exists() else {}
    for name, write in writers.items():
        choices = (folder / name.replace(".", ".new" * count + ".") for count in itertools.count())
        path = next(p for p in choices if not p.exists() or (p.is_file() and ledger.get(p.name) == _hash_of(p)))
        try:
            write(path)
        except plots.NothingToShowError as error:
            path.unlink(missing_ok=True)
            notes.append(f"There is no {name}: {error}")
            continue
        if path.name != name:
            notes.append(f"{name} is not as this command wrote it, so it was kept. The new one is {path.name}.")
        ledger[path.name] = _hash_of(path)
        with replacing(folder / LEDGER) as file:
            file.write_text(json.dumps(ledger, indent=1), encoding="utf-8")
    return notes


def _hash_of(path: Path) -> str:
    return fingerprint(path.read_bytes())


def _write(text: str, path: Path) -> None:
    with replacing(path) as file:
        file.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def _draw(plot: Callable[[], Figure], path: Path) -> None:
    figure = plot()
    with replacing(path) as file:
        figure.savefig(file, dpi=240)
    plt.close(figure)

"""Running the study that the command's options describe."""

import argparse
import sys
import warnings
from dataclasses import replace

from art_ext.cli import loading, outputs
from art_ext.cli.attacks import attacks_of
from art_ext.estimator import default_batch_size
from art_ext.evaluation import Evaluation, SanityWarning, evaluate
from art_ext.evaluation.running.runner import KEPT
from art_ext.evaluation.tables.escaping import one_line
from art_ext.metrics.table import DEFAULT_METRICS, metric_columns
from art_ext.models import describe_device
from art_ext.storage import printable

BATCHES_PER_SHARD = 4
"""Few enough that progress shows and an interruption loses little."""


def run(options: argparse.Namespace) -> int:
    try:
        with warnings.catch_warnings(action="ignore", category=SanityWarning):
            _evaluate(options)
    except KeyboardInterrupt:
        print("art-ext: interrupted. The same command resumes.", file=sys.stderr)
        return 130
    except Exception as error:
        if options.traceback:
            raise
        plain = isinstance(error, OSError | ImportError | ValueError | TypeError | RuntimeError)
        cause = str(error) if plain else f"{type(error).__name__}: {error}"
        _complain("error", cause.replace("check_labels=False", "--trust-labels"))
        return 1
    return 0


def _evaluate(options: argparse.Namespace) -> None:
    metrics = metric_columns(",".join(options.metrics or DEFAULT_METRICS).split(","))
    attacks = attacks_of(options, metrics[0])
    if not options.images.is_dir():
        raise FileNotFoundError(f"--images {options.images} is not a folder.")
    if options.out.resolve().is_relative_to(options.images.resolve()):
        raise ValueError(f"--out {options.out} lies in --images, where its plots would pass for images. Move it.")
    models = {name: loading.classifier_of(source, options) for name, source in loading.named(options.model).items()}
    folders = {model: loading.images_for(classifier, options) for model, classifier in models.items()}
    files, doubts = set[str](), list[str]()
    for model, classifier in models.items():
        images = folders[model]
        assert images.layout is not None
        _say(f"{model}: {loading.describe(classifier, images)}")
        _say(f"{len(images)} images, {'; '.join(attacks)}, on {describe_device(classifier.device)}")
        batch_size = options.batch_size or default_batch_size(classifier.device, images.layout.image_shape)
        evaluation = evaluate(
            {model: classifier},
            images,
            attacks={name: build(classifier) for name, build in attacks.items()},
            metrics=metrics,
            shard_size=BATCHES_PER_SHARD * batch_size,
            keep="all" if options.keep_all else KEPT,
            folder=options.out,
            check_labels=not options.trust_labels,
        )
        files |= set(evaluation.records["file"])
        doubts += evaluation.warnings
    # The tables also have the models and attacks of earlier commands, on the images of this one.
    whole = Evaluation.load(options.out)
    study = replace(whole, records=whole.records[whole.records["file"].isin(files)])
    _say(f"\n{study.summary()}\n\nBrackets hold 95% intervals. Distortion is over the broken images.")
    notes = outputs.save(study, {model: images.classes for model, images in folders.items()}, metrics[0], options.out)
    _say(f"Records, tables and plots: {options.out}")
    for message in dict.fromkeys([*doubts, *whole.warnings, *notes]):
        _complain("warning", message)


def _say(text: str) -> None:
    print(printable(text), flush=True)


def _complain(kind: str, text: str) -> None:
    print(printable(f"art-ext: {kind}: {one_line(text)}", sys.stderr.encoding), file=sys.stderr)

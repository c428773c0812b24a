"""`evaluate`: its arguments, and what it returns."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np

from art_ext.evaluation.result import Evaluation, announced
from art_ext.evaluation.running.call import Call
from art_ext.evaluation.running.evaluator import Options
from art_ext.evaluation.running.measuring import OwnMetric, metric_functions
from art_ext.evaluation.running.sources import Source
from art_ext.evaluation.running.worker import Job
from art_ext.evaluation.shards import ShardError
from art_ext.evaluation.storing.parts import Shard
from art_ext.evaluation.storing.study import Study
from art_ext.inputs import as_array, check_count
from art_ext.metrics.table import DEFAULT_METRICS
from art_ext.randomness import DRAWS
from art_ext.storage import StrPath, as_path


class IncompleteEvaluationError(ShardError):
    """Some shards failed. ``evaluation`` covers those that finished, or is None if none did."""

    evaluation: Evaluation | None = None


KEPT = 8


def evaluate(
    classifier: Any,
    x: Any,
    y: Any = None,
    attacks: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] | None = None,
    *,
    targets: Any = None,
    metrics: str | OwnMetric | Iterable[str | OwnMetric] | Mapping[str, str | OwnMetric] = DEFAULT_METRICS,
    clip_values: Any = None,
    keep: int | Literal["all"] = KEPT,
    seed: int = 0,
    draws: int = DRAWS,
    batch_size: int | None = None,
    shard_size: int | None = None,
    folder: StrPath | None = None,
    client: Any = None,
    check_labels: bool = True,
    verbose: bool = True,
) -> Evaluation:
    """Attack every image that a classifier gets right, ask its ``predict`` again, and measure the change.

    :param classifier: An ART classifier, a function without arguments that builds one, or a dict of those by name.
    :param x: Images (an array, memory-mapped or not, or a tensor), or a Dataset or DataLoader with labels.
    :param y: Their true labels, as indices or one-hot. None with a Dataset or DataLoader.
    :param attacks: By name: ours, ART's, functions ``(x, y) -> x_adv``, or arrays with a row per image. Or a
        function from a classifier to those.
    :param targets: The class that targeted attacks must reach, per image.
    :param metrics: Any of "ssim", "lpips" (VGG), "lpips_alex", "l2", "linf" and "psnr"; the judges "flip" and "cvvdp";
        the paper's own "ssim_authors" and "lpips_authors"; and functions
        ``(x, x_adv) -> distance per image``. A dict names the functions.
    :param clip_values: The pixel range, if the classifier has none.
    :param keep: How many of the first images to keep, with their adversarial versions, for a gallery. With
        "all", every attacked image is kept too, for `Evaluation.rescore` and `Evaluation.images`.
    :param seed: Fixes the draws of ART's attacks and of a random model, together with ``shard_size``.
    :param draws: How many times a random model is asked about an image. Its accuracy is the mean over them.
    :param batch_size: The most images in any pass. Predictions and metrics also keep to the attacks' own.
    :param shard_size: The images handled at a time. By default 512 at 32 px and 111 at 224 px, or the
        attacks' batch if that is larger. On a GPU, 16 batches where they fit in a gigabyte.
    :param folder: Where to save each shard. A later call computes only the records that it lacks.
    :param client: A Dask client to run on. ``classifier`` and ``attacks`` must then be functions.
    :param check_labels: Stop before the attacks if the clean predictions show that the labels follow another numbering.
    :raises IncompleteEvaluationError: After all other shards have run, if any failed.
    """
    keeps_all = isinstance(keep, str) and keep == "all"
    keep = KEPT if keeps_all else keep
    counts = (("keep", keep, 0), ("seed", seed, 0), ("batch_size", batch_size, 1), ("shard_size", shard_size, 1))
    for name, value, least in counts:
        check_count(name, least if value is None else value, least)
    check_count("draws", draws, 1)
    models = _by_name(classifier)
    identify = folder is not None or client is not None
    options = Options(
        metric_functions(metrics),
        _as_pair(clip_values),
        int(keep),
        int(seed),
        batch_size,
        identify,
        int(draws),
        keeps_all,
    )
    targets = None if targets is None else np.atleast_1d(as_array(targets))
    source = Source(x, y)
    first = source.first
    first_target = None if targets is None else targets[:1]
    sample = Shard(first.positions[:1], first.keys[:1], np.array(first.x[:1]), np.empty(0), None, first_target)
    job = Job(list(models.values()), attacks, options, sample, client is not None)
    if client is not None:
        job.check_portable()
    study = Study(None if folder is None else as_path(folder))
    try:
        profiles = job.profiles() if client is None else client.submit(job.profiles, pure=False).result()
        call = Call(job, list(models), profiles, source, targets, study)
        evaluation = call.run(shard_size, client, check_labels, verbose)
    finally:
        job.release()
    if client is not None:
        client.run(job.release, on_error="ignore")
    if call.errors or evaluation is None:
        incomplete = IncompleteEvaluationError(call.errors, call.finished)
        incomplete.evaluation = evaluation
        raise incomplete from next(iter(call.errors.values()))
    return announced(evaluation)


def _by_name(classifier: Any) -> dict[Any, Any]:
    if not isinstance(classifier, Mapping):
        return {None: classifier}
    if not classifier or not all(isinstance(name, str) and name for name in classifier):
        raise ValueError(f"A dict of models must name at least one, in text. Got the names {list(classifier)}.")
    return dict(classifier)


def _as_pair(clip_values: Any) -> np.ndarray | None:
    if clip_values is None:
        return None
    if np.ndim(clip_values) == 0 or len(clip_values) != 2 or not np.less(*clip_values).all():
        raise ValueError(f"`clip_values` must be (low, high) with low < high, got {clip_values!r}.")
    return np.asarray(clip_values, np.float32)

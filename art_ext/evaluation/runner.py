"""`evaluate`: check the input, run the shards, and join their results."""

import functools
import itertools
import math
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from art.estimators.classification import PyTorchClassifier
from torch.utils.data import DataLoader, Dataset

from art_ext.evaluation.judge import RECORDS_PREFIX, Options, Profile
from art_ext.evaluation.records import FORMAT_VERSION
from art_ext.evaluation.result import Evaluation, Examples, IncompleteEvaluationError
from art_ext.evaluation.sanity import SanityWarning, findings
from art_ext.evaluation.shards import Arrays, ShardError, run_shards
from art_ext.evaluation.sources import Shard, cut_into_shards, default_shard_size, loader_batches
from art_ext.evaluation.worker import Job, is_factory
from art_ext.image_format import ImageFormat
from art_ext.inputs import as_array, check_count
from art_ext.metrics.table import DEFAULT_METRICS, metric_columns


def evaluate(
    classifier: PyTorchClassifier | Callable[[], PyTorchClassifier],
    x: Any,
    y: Any = None,
    attacks: Mapping[str, Any] | Callable[[PyTorchClassifier], Mapping[str, Any]] | None = None,
    *,
    targets: Any = None,
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    clip_values: Any = None,
    keep: int = 8,
    seed: int = 0,
    shard_size: int | None = None,
    folder: str | os.PathLike[str] | None = None,
    client: Any = None,
    verbose: bool = True,
) -> Evaluation:
    """Attack every image that the classifier gets right, judge with ``predict``, and measure the change.

    :param classifier: An ART classifier, or a function without arguments that builds one.
    :param x: Images (an array, memory-mapped or not, or a tensor), or a DataLoader of (images, labels).
    :param y: Their true labels, as indices or one-hot. None with a DataLoader.
    :param attacks: Ours or ART's, by name, or a function from the classifier to those.
    :param targets: The class that targeted attacks must reach, per image.
    :param metrics: Any of "ssim", "lpips" (VGG), "lpips_alex", "l2", "linf" and "psnr".
    :param clip_values: The pixel range, if the classifier has none.
    :param keep: How many of the first images to keep, with their adversarial versions, for a gallery.
    :param seed: Fixes the draws of ART's attacks and of a random model, together with ``shard_size``.
    :param shard_size: The images handled at a time. By default 512 at 32 px and 111 at 224 px.
    :param folder: Where to save each shard, so that the same call resumes an interrupted run.
    :param client: A Dask client to run on. ``classifier`` and ``attacks`` must then be functions.
    :raises IncompleteEvaluationError: After all other shards have run, if any failed.
    """
    for name, value, least in (("keep", keep, 0), ("seed", seed, 0), ("shard_size", shard_size, 1)):
        check_count(name, least if value is None else value, least)
    if client is not None and not (is_factory(classifier) and is_factory(attacks)):
        raise TypeError(
            "ART's estimators do not pickle cleanly, so on a cluster pass functions: `classifier()` builds "
            "the classifier, and `attacks(classifier)` returns the attacks by name."
        )
    options = Options(metric_columns(metrics), _as_pair(clip_values), int(keep), int(seed))
    targets = None if targets is None else np.atleast_1d(as_array(targets))
    streamed = isinstance(x, DataLoader | Dataset | Iterator)
    batches = _batches(x, y, streamed)
    images, labels = next(batches, (np.empty(0), np.empty(0)))
    if not images.ndim or not len(images):
        raise ValueError("`x` holds no images. Pass at least one.")
    sample = Shard(0, np.array(images[:1]), np.empty(0), None if targets is None else targets[:1])
    job = Job(classifier, attacks, options, sample, verbose and client is None)
    try:
        profile = _call(job.profile, client)
        if streamed:
            profile.check(images, labels, None if targets is None else targets[: len(images)])
        else:
            images, labels, targets = profile.check(images, labels, targets)
        size = int(shard_size or default_shard_size(images.shape[1:]))
        count = _loader_length(x) if streamed else len(images)
        if targets is not None and count not in (None, len(targets)):
            raise ValueError(f"`targets` has {len(targets)} classes for {count} images. Pass one per image.")
        identity = {} if folder is None and client is None else _call(job.identity, client)
        shards = cut_into_shards(itertools.chain([(images, labels)], batches), size, targets)
        finished = run_shards(
            functools.partial(job.run, identity.get("classifier")),
            ((f"images-{shard.start:08d}", shard) for shard in shards),
            folder=folder,
            settings={"records_version": FORMAT_VERSION, "shard_size": size, **asdict(options), **identity},
            client=client,
            total=count and math.ceil(count / size),
            verbose=verbose,
        )
    except ShardError as error:
        incomplete = IncompleteEvaluationError(error.errors, error.finished)
        incomplete.evaluation = _join(error.finished, profile) if error.finished else None
        raise incomplete from error.__cause__
    finally:
        job.release()
    if client is not None:
        client.run(job.release, on_error="ignore")
    evaluation = _join(finished, profile)
    for message in evaluation.warnings:
        warnings.warn(message, SanityWarning, stacklevel=2)
    return evaluation


def _call(function: Callable[[], Any], client: Any) -> Any:
    return function() if client is None else client.submit(function, pure=False).result()


def _as_pair(clip_values: Any) -> np.ndarray | None:
    if clip_values is None:
        return None
    if np.ndim(clip_values) == 0 or len(clip_values) != 2 or not np.less(*clip_values).all():
        raise ValueError(f"`clip_values` must be (low, high) with low < high, got {clip_values!r}.")
    return np.asarray(clip_values, np.float32)


def _batches(x: Any, y: Any, streamed: bool) -> Iterator[tuple[np.ndarray, Any]]:
    if streamed:
        if y is not None:
            raise ValueError("The labels come from the batches of `x`. Pass y=None.")
        return loader_batches(DataLoader(x, batch_size=32) if isinstance(x, Dataset) else x)
    if y is None:
        raise ValueError("Accuracy needs the true labels. Pass them as `y`.")
    return iter([(as_array(x), y)])


def _loader_length(loader: Any) -> int | None:
    """The number of images, where a DataLoader's settings tell it."""
    if not isinstance(loader, DataLoader) or loader.batch_size is None or loader.drop_last:
        return None
    return len(loader.sampler) if isinstance(loader.sampler, Sized) else None


def _join(finished: dict[str, Arrays], profile: Profile) -> Evaluation:
    shards = list(finished.values())

    def joined(key: str, axis: int = 0) -> np.ndarray:
        return np.concatenate([shard[key] for shard in shards], axis)

    columns = [key for key in shards[0] if key.startswith(RECORDS_PREFIX)]
    records = pd.DataFrame({key.removeprefix(RECORDS_PREFIX): joined(key) for key in columns})
    records = records.sort_values("image", kind="stable", ignore_index=True)
    # Every shard repeats an attack's warning with its own counts.
    relayed = {
        (message.partition(": ")[0], re.sub(r"\d+", "", message)): message for message in map(str, joined("warnings"))
    }
    examples = None
    if len(x := joined("x")):
        x_adv = joined("x_adv", axis=1)
        if profile.clip_values is None:
            bounds = np.array([min(x.min(), x_adv.min()), max(x.max(), x_adv.max())])
        else:
            bounds = ImageFormat.of(x.shape[1:], profile.channels_first, profile.clip_values).bounds
        grey = x.ndim == 3
        if grey:
            x, x_adv = x[:, None], x_adv[:, :, None]
        positions = records["image"].unique()[: len(x)]
        by_name = dict(zip(profile.names, x_adv, strict=True))
        examples = Examples(positions, x, by_name, bounds, profile.channels_first or grey)
    return Evaluation(records, examples, (*findings(records, profile.parts), *relayed.values()))

"""A run's checkpoint file: held by one trainer, checked for damage, and resumed only by the same run."""

import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import Tensor
from torch.utils._pytree import tree_leaves

from art_ext import migrations
from art_ext.attributes import attributes
from art_ext.hashing import fingerprint
from art_ext.identity import Identity
from art_ext.storage import replacing
from art_ext.training.identities import Identities, differences
from art_ext.training.state import TrainingState

FORMAT_VERSION = 4
SCHEDULED = {"lr", "momentum", "betas"}
"""The hyperparameters that PyTorch's schedulers change."""
CONSTANT = {"initial_lr", "weight_decay", "eps", "nesterov", "dampening", "amsgrad"}
"""Those that nothing changes. An optimiser may keep counters under other names."""
_left: dict[Path, tuple[Identities, Identities]] = {}
"""By file, how a run in this process began and how it left its objects, which may go on from there."""


@contextmanager
def resumed(
    path: Path, state: TrainingState, settings: dict[str, Any], identify: Callable[[], Identities], nb_epochs: int
) -> Iterator[Callable[[], None]]:
    """Hold the file, bring `state` to where it stopped, and give a function that saves the state.

    :param settings: Plain values that the file must share with this run.
    """
    file = path.resolve()
    with _locked(path):
        start = identify()
        if file.exists():
            content = _read(path)
            stored = {part: Identity(**fields) for part, fields in content["identities"].items()}
            for part in stored.keys() & start.keys():
                migrations.complete_attributes(
                    content["format_version"], stored[part].attributes, start[part].attributes
                )
            began, left = _left.get(file, ({}, {}))
            changed = _changed_settings(content, state, settings)
            changed += _changed_parts(content, state, stored, start, left if began == stored else {})
            _check_resumable(path, changed, len(content["history"]) - 1, nb_epochs)
            state.load_state_dict(content)
            start = stored or start
        header = {"format_version": FORMAT_VERSION, "settings": settings}
        header["identities"] = {part: asdict(identity) for part, identity in start.items()}

        def save() -> None:
            content = state.state_dict()
            save_atomically(header | content | {"digest": _digest(content)}, file)

        try:
            yield save
        finally:
            _remember(file, start, identify)


def stored_settings(path: Path | None) -> dict[str, Any]:
    return _read(path)["settings"] if path is not None and path.is_file() else {}


def save_atomically(content: object, path: Path) -> None:
    """Refuses what only an unsafe load could read again, which is a scheduler's or an optimiser's own objects."""
    # PyTorch reports a full disk as a fault of its own, so it writes to memory.
    torch.save(content, saved := io.BytesIO())
    with replacing(path) as file:
        file.write_bytes(saved.getbuffer())
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file):
            raise ValueError(
                f"{path} could not be read again, since the state of the scheduler or optimiser holds {unsafe}. Make "
                "its `state_dict` give plain values and tensors."
            )


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    file = path.resolve()
    if file.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give `checkpoint` the name of a file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(file.with_name(file.name + ".lock")).acquire(timeout=0)
    except Timeout:
        raise BlockingIOError(f"Another trainer is using {path}. Wait for it, or name another file.") from None
    with held:
        yield


def _remember(file: Path, start: Identities, identify: Callable[[], Identities]) -> None:
    try:
        _left[file] = start, identify()
    except Exception:  # Whatever stopped training may stop the probes too, and must not be hidden.
        _left.pop(file, None)


def _read(path: Path) -> dict[str, Any]:
    remedy = "Restore it from a copy, or name another checkpoint file."
    with path.open("rb") as file:
        try:
            # `torch.load` ignores the archive's checksums, which are zero if PyTorch was told to write none.
            with zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    if member.CRC:
                        archive.read(member)
            file.seek(0)
            with torch.serialization.safe_globals(migrations.NUMPY_NUMBERS):
                content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:
            raise ValueError(f"{path} is damaged, or is not a training checkpoint. {remedy}") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if version not in range(1, FORMAT_VERSION + 1) or not content.keys() >= {"settings", *TrainingState.FIELDS}:
        raise ValueError(f"{path} is not a training checkpoint of format 1 to {FORMAT_VERSION}. Name another file.")
    content, digest = migrations.checkpoint(content), _digest([content[name] for name in TrainingState.FIELDS])
    if "identities" not in content or content.get("digest", "") not in (None, digest):
        raise ValueError(f"{path} is damaged: its weights are not those that were saved. {remedy}")
    return content


def _digest(content: Any) -> str:
    return fingerprint(*(leaf for leaf in tree_leaves(content) if isinstance(leaf, Tensor)))


def _changed_settings(content: dict[str, Any], state: TrainingState, settings: dict[str, Any]) -> list[str]:
    changed = [name for name, value in content["settings"].items() if settings.get(name) != value]
    if _shapes(content["model"]) != _shapes(state.model.state_dict()):
        changed.append("model")
    if not content["identities"]:
        # Format 1 has none, but its optimiser's state shows what no scheduler has changed.
        stored, present = content["optimizer"]["param_groups"], state.optimizer.param_groups
        if [len(group["params"]) for group in stored] != [len(group["params"]) for group in present]:
            return [*changed, "optimizer (groups)"]
        for before, now in zip(stored, present, strict=True):
            names = before.keys() & now.keys() & (CONSTANT if state.scheduler else CONSTANT | SCHEDULED)
            changed += [f"optimizer ({n})" for n in sorted(names) if attributes(before[n]) != attributes(now[n])]
    return changed


def _shapes(weights: dict[str, Any]) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in weights.items()}


def _changed_parts(
    content: dict[str, Any], state: TrainingState, stored: Identities, present: Identities, left: Identities
) -> list[str]:
    own_weights = _digest(state.model.state_dict()) in (_digest(content["model"]), _digest(content["average"]))
    return [
        name
        for part in stored
        if part in present and (part not in left or left[part].differences(present[part]))
        for name in differences(part, stored[part], present[part], own_weights)
    ]


def _check_resumable(path: Path, changed: list[str], done: int, nb_epochs: int) -> None:
    if changed:
        hint = " For the same starting weights, call `torch.manual_seed` before you build the model."
        raise ValueError(
            f"{path} comes from a run with other settings: {', '.join(changed)}. "
            f"Restore those to resume it, or name another checkpoint file.{hint * ('starting weights' in changed)}"
        )
    if done > nb_epochs:
        raise ValueError(f"{path} is already past epoch {nb_epochs}. Raise `nb_epochs`, or name another file.")

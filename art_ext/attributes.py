"""What an object is made of, as flat text that is free of addresses and devices."""

import dis
import enum
import functools
import inspect
import numbers
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from art.attacks.attack import Attack
from art.estimators.estimator import BaseEstimator

from art_ext.hashing import fingerprint

DEPTH = 14
MOST_ITEMS = 64
HOW_IT_RUNS = {"verbose", "device", "device_type"}
"""Settings of a library's objects that change no result. In the user's own code, any name may."""
ART_ATTACK_RUNS = {*HOW_IT_RUNS, "batch_size", "summary_writer", "estimator", "summary_writer_arg"}
TRAINING_ONLY = {"optimizer", "use_amp", "opt_level", "loss_scale"}
MODULE_INTERNALS = set(vars(torch.nn.Module()))
PRINTABLE = (type(None), numbers.Number, str, bytes, range, slice, enum.Enum, os.PathLike, np.dtype, torch.dtype)
LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def attributes(value: Any, known: Iterable[Any] = (), contents: bool = True) -> dict[str, str]:
    """The text of every leaf of ``value``, by its path.

    A library's object shows its public attributes. The user's own also shows its private ones and the
    code of its class. A function shows its code, its defaults and the variables that it reads.

    :param known: Objects that are identified elsewhere, and so are not entered.
    :param contents: False skips weights, large arrays and long lists, which take time to hash.

    >>> attributes({"eps": [0.5], "where": torch.device("cpu")})
    {'/eps': 'list of 1', '/eps/0': '0.5'}
    """
    walk = _Walk(known, contents)
    return dict(walk.leaves("", value, DEPTH))


class _Walk:
    def __init__(self, known: Iterable[Any], contents: bool) -> None:
        self.contents = contents
        # Holding each object keeps its id from being reused.
        self.seen = {id(value): (value, "known") for value in known}

    def leaves(self, path: str, value: Any, depth: int) -> Iterable[tuple[str, str]]:
        if id(value) in self.seen:
            yield path, self.seen[id(value)][1]
            return
        text, parts = self._parts(value)
        if text is not None:
            yield path, text
        if not parts or depth == 0:
            return
        if len(parts) > MOST_ITEMS and not self.contents:
            yield f"{path}/items", str(len(parts))
            return
        if not isinstance(value, tuple | types.CodeType):
            self.seen[id(value)] = value, f"as {path}"
        inner = [leaf for name, part in parts.items() for leaf in self.leaves(f"{path}/{name}", part, depth - 1)]
        yield from inner if len(parts) <= MOST_ITEMS else [(f"{path}/items", fingerprint(repr(inner)))]

    def _parts(self, value: Any) -> tuple[str | None, Mapping[str, Any]]:
        """The value's own text, and its parts by name."""
        kind = type(value).__qualname__
        if isinstance(value, torch.device):
            return None, {}
        if isinstance(value, np.generic):
            return self._parts(value.item())
        if isinstance(value, PRINTABLE):
            return repr(float(value) if type(value) is int and abs(value) < 2**53 else value), {}
        if isinstance(value, types.ModuleType):
            return value.__name__, {}
        if isinstance(value, type):
            return value.__qualname__, _class_members(value)
        if hasattr(type(value), "__array__"):
            return fingerprint(value) if self.contents or np.prod(np.shape(value)) <= MOST_ITEMS else kind, {}
        if isinstance(value, Mapping):
            return None, {str(key): item for key, item in value.items()}
        if isinstance(value, set | frozenset):
            value = sorted(value, key=repr)
        if isinstance(value, list | tuple):
            return f"list of {len(value)}", {str(index): item for index, item in enumerate(value)}
        if isinstance(value, types.CodeType):
            return fingerprint(value.co_code.hex(), repr(value.co_names)), {"constants": value.co_consts}
        if isinstance(value, types.FunctionType):
            return "function", {"code": value.__code__} | _variables(value)
        if isinstance(value, functools.partial):
            return kind, {"function": value.func, "arguments": value.args, **value.keywords}
        if isinstance(value, types.MethodType):
            return kind, {"function": value.__func__, "self": value.__self__}
        if isinstance(value, staticmethod | classmethod | property | functools.cached_property):
            return kind, {name: getattr(value, name, None) for name in ("__func__", "fget", "func")}
        if isinstance(value, types.BuiltinFunctionType | np.ufunc):
            return value.__name__, {}
        if isinstance(value, BaseEstimator):
            return kind, self._estimator_parts(value)
        fields = _fields(value)
        if isinstance(value, torch.nn.Module):
            layers = fingerprint(re.sub(r"0x[0-9a-f]+", "", repr(value))) if self.contents else None
            fields = {name: fields[name] for name in fields if name not in MODULE_INTERNALS}
            fields |= {"layers": layers, "weights": self._weights(value)}
        return kind, fields

    def _estimator_parts(self, estimator: BaseEstimator) -> dict[str, Any]:
        names = {*estimator.estimator_params, "processor", "preprocessing_operations"} - TRAINING_ONLY - HOW_IT_RUNS
        parts = {name: getattr(estimator, name, None) for name in sorted(names)}
        if isinstance(parts["model"], torch.nn.Module):
            # The rest of a network shows in what it does to probes.
            parts["model"] = {"weights": self._weights(parts["model"])}
        return parts

    def _weights(self, module: torch.nn.Module) -> str | None:
        if not self.contents:
            return None
        return fingerprint(*(value for value in module.state_dict().values() if isinstance(value, torch.Tensor)))


def _fields(value: Any) -> dict[str, Any]:
    kind = type(value)
    if _package(kind.__module__) in sys.stdlib_module_names - {"types", "argparse"}:
        return {"wrapped": getattr(value, "__wrapped__", None)}
    slots = [name for name, member in inspect.getmembers(kind) if isinstance(member, types.MemberDescriptorType)]
    names = {name for name in (*getattr(value, "__dict__", ()), *slots) if not name.startswith("__")}
    if _is_library(kind.__module__):
        names = {name for name in names if not name.startswith("_")} - HOW_IT_RUNS
    if isinstance(value, Attack):
        names = {name for name in {*names, *value.attack_params} if name.lstrip("_") not in ART_ATTACK_RUNS}
        names |= {"estimator", "targeted"}
    elif hasattr(value, "apply_predict"):
        names = {name for name in names if name.lstrip("_") not in HOW_IT_RUNS} | {"apply_predict"}
    return {name: getattr(value, name, None) for name in sorted(names)} | {"class": _class_members(kind)}


def _class_members(kind: type) -> dict[str, Any]:
    """The methods and constants that the user wrote."""
    return {
        name: member
        for owner in reversed(kind.__mro__)
        if not _is_library(owner.__module__)
        for name, member in vars(owner).items()
        if name == "__call__" or not name.startswith(("__", "_abc_"))
        if not isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)
    }


def _variables(function: types.FunctionType) -> dict[str, Any]:
    """A function's defaults, the variables that it closes over and, if it is the user's, its globals."""
    code, defaults = function.__code__, function.__defaults__ or ()
    variables = dict(zip(code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False))
    variables |= function.__kwdefaults__ or {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name != "__class__" and cell != types.CellType():
            variables[name] = cell.cell_contents
    if not _is_library(function.__globals__.get("__name__", "__main__")):
        names = sorted(_loaded_names(code, "LOAD_GLOBAL") & function.__globals__.keys())
        variables |= {name: function.__globals__[name] for name in names}
        for name, module in list(variables.items()):
            if isinstance(module, types.ModuleType) and not _is_library(module.__name__):
                members = sorted(_loaded_names(code, "LOAD_ATTR", "LOAD_METHOD") & vars(module).keys())
                variables[name] = {member: vars(module)[member] for member in members}
    return {f"({name})" if name == "code" else name: value for name, value in variables.items()}


@functools.lru_cache(1024)
def _loaded_names(code: types.CodeType, *operations: str) -> set[str]:
    inner = (_loaded_names(item, *operations) for item in code.co_consts if isinstance(item, types.CodeType))
    return {step.argval for step in dis.get_instructions(code) if step.opname in operations}.union(*inner)


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_library(module: str) -> bool:
    package = _package(module)
    if package in sys.stdlib_module_names or package in ("art", "art_ext", "numpy", "torch"):
        return True
    return package != "__main__" and (getattr(sys.modules.get(package), "__file__", None) or "").startswith(LIBRARIES)

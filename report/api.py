"""Which names the API reference lists."""

import importlib
import inspect

MODULES = (
    "art_ext",
    *(f"art_ext.{name}" for name in ("attacks", "attacks.composed", "threats", "metrics", "evaluation", "plots")),
    *(f"art_ext.{name}" for name in ("data", "models", "theory", "steppers.base", "schedules.base")),
)
FOREIGN_BASES = "Attack, EvasionAttack, Trainer, AdversarialTrainer, Module, Dataset, BaseException, tuple, object"
"""A class shows what it inherits, except from these, which other libraries document."""


def api() -> dict[str, list[tuple[str, str]]]:
    """By module, the kind and name of each public class and function. Each stands under its first module only."""
    seen, listed = set(), {}
    for name in MODULES:
        module = importlib.import_module(name)
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == name]
        members = {key: getattr(module, key) for key in getattr(module, "__all__", own) if not key.startswith("_")}
        new = {key: value for key, value in members.items() if callable(value) and value not in seen}
        seen |= set(new.values())
        listed[name] = [("class" if inspect.isclass(value) else "function", key) for key, value in new.items()]
    return {name: members for name, members in listed.items() if members}

"""Imports point downwards only."""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "art_ext"
LAYERS = [
    {"image_format", "version", "hashing", "storage", "migrations"},
    {"threats", "goals", "data", "randomness", "saving"},
    {"metrics", "theory"},
    {"steppers"},
    {"schedules"},
    {"engine"},
    {"inputs", "models"},
    {"estimator", "attributes"},
    {"attacks", "identity"},
    {"training", "evaluation"},
    {"plots"},
    {"cli", "demo", "__init__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", LEVEL)
def test_a_part_imports_only_lower_layers(part):
    paths = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    assert paths
    for path in paths:
        for top, name, *_ in (f"{module}.".split(".") for module in imports(path)):
            assert top not in ("report", "benchmarks"), path
            assert top != "art" or LEVEL[part] > LEVEL["engine"], path
            assert top != "art_ext" or name == part or LEVEL[name] < LEVEL[part], path
        if part != "estimator":
            assert not re.search(r"(estimator|classifier)\._", path.read_text(encoding="utf-8")), path


def test_every_part_has_a_layer():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")} == set(LEVEL)

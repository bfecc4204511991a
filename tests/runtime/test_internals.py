"""Which parts of Ray the source uses, and whether the installed Ray still has the private ones."""

import ast
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import csan_dist

PACKAGE = Path(csan_dist.__file__).parent
INTERNALS = PACKAGE / "runtime" / "internals.py"
ELASTIC = "ray.train.v2._internal.execution.scaling_policy.elastic.ElasticScalingPolicy"


def ray_names(file):
    """The dotted names under `ray` that a file imports or spells out."""
    names = set()
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute):
            names.add(ast.unparse(node))
    return {name for name in names if re.fullmatch(r"ray(\.\w+)*", name)}


def private_names(file):
    return {name for name in ray_names(file) if "._" in name}


def test_only_one_module_uses_private_names():
    assert [file for file in PACKAGE.rglob("*.py") if private_names(file)] == [INTERNALS]


def test_tuning_uses_only_ray_tune():
    names = {name for file in (PACKAGE / "tuning").rglob("*.py") for name in ray_names(file)}
    assert names and all(name.startswith("ray.tune") for name in names), names


@pytest.mark.parametrize(
    "name",
    [
        *sorted(private_names(INTERNALS)),
        "ray._private.ray_constants.ENABLE_RAY_CLUSTER",
        "ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV",
        "ray._raylet.AuthenticationTokenLoader.instance",
        "ray._raylet.AuthenticationTokenLoader.reset_cache",
    ],
)
def test_ray_still_has(name):
    assert pkgutil.resolve_name(name) is not None


def test_ray_still_calls_the_methods_that_we_override():
    fit = inspect.getsource(importlib.import_module("ray.train.torch").TorchTrainer.fit)
    for words in ("self._initialize_and_run_controller(", "scaling_policy=", "callbacks="):
        assert words in fit
    policy = pkgutil.resolve_name(ELASTIC)
    assert "self._count_possible_workers(" in inspect.getsource(policy.make_decision_for_non_running_worker_group)

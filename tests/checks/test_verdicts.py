"""Right functions pass and faulty ones are wrong. Each runs in one dtype; see `tox -e opdb`."""

import importlib
import os
from importlib.util import find_spec

import pytest

import sbpcheck

MODULES = {"torch": ["blind_torch", "own_torch"], "jax": ["blind_jax", "own_jax"]}
DTYPES = ["float32", "bfloat16"]
EVERY_DTYPE = bool(os.environ.get("THOROUGH_TESTS"))


def builders(kind):
    for framework, modules in MODULES.items():
        for module in map(importlib.import_module, modules if find_spec(framework) else []):
            home = importlib.import_module("jax.numpy" if framework == "jax" else framework)
            for number, (name, builder) in enumerate(getattr(module, kind).items()):
                for dtype in DTYPES if EVERY_DTYPE else [DTYPES[1 - number % 2]]:
                    yield pytest.param(builder, getattr(home, dtype), id=f"{name}-{dtype}")


def report_of(builder, dtype):
    fn, args, options = builder(dtype)
    return sbpcheck.check(fn, *args, **options, raise_exception=False)


@pytest.mark.parametrize(("builder", "dtype"), list(builders("RIGHT")))
def test_a_right_function_passes(builder, dtype):
    report = report_of(builder, dtype)
    assert report.ok, report


@pytest.mark.parametrize(("builder", "dtype"), list(builders("FAULTY")))
def test_a_faulty_function_is_wrong(builder, dtype):
    report = report_of(builder, dtype)
    assert {failure.status for failure in report.failures} == {"wrong"}, report

"""Holds exported programs against eager. The command compiles them, so nothing is decomposed unasked."""

import copy
import tempfile
from pathlib import Path

import pytest
import torch

import braze
import packages
from support import assert_close, copy_arguments

AUTO = torch.export.Dim.AUTO
both_dialects = pytest.mark.parametrize(
    "decompose", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["training", "aten"]
)
both_tracers = pytest.mark.parametrize(
    "strict", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["loose", "strict"]
)


def each_of(cases, *quick):
    """Runs a test on each function of `cases`. All but the quick ones are slow."""
    params = [pytest.param(fn, marks=() if fn in quick else pytest.mark.slow, id=fn.__name__) for fn in cases]
    return pytest.mark.parametrize("fn", params)


def load(program):
    with tempfile.TemporaryDirectory() as folder:
        source, package = Path(folder, "model.pt2"), Path(folder, "model.brz")
        torch.export.save(program, source)
        packages.braze_command("compile", source, "-o", package)
        return braze.load(package)


def export(fn, *args, dynamic=None, decompose=False, strict=False):
    program = packages.export(copy.deepcopy(fn), *copy_arguments(args), dynamic_shapes=dynamic, strict=strict)
    return program.run_decompositions() if decompose else program


@torch.no_grad()
def assert_same_call(model, fn, *args, tolerance=None):
    """Compares the results, and the arguments afterwards."""
    eager_args, args = copy_arguments(args), copy_arguments(args)
    assert_close(model(*args), fn(*eager_args), tolerance)
    assert_close(args, eager_args, tolerance, "argument afterwards")


def check(fn, *args, also=(), tolerance=None, **options):
    """Exports `fn` at `args`, and calls it with those and then each of `also`. Returns the loaded model."""
    model = load(export(fn, *args, **options))
    for arguments in (args, *also):
        assert_same_call(model, fn, *arguments, tolerance=tolerance)
    return model

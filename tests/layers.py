"""Runs one test of a layer under torch.compile, with its gradients, and from an exported program."""

import functools

import pytest
import torch
from torch.utils import _pytree as pytree

import exported
import support


def _check_exported(fn, *args, **options):
    exported.check(fn, *pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, args), **options)


_WAYS = {
    "compiled": support.check,
    "dynamic": functools.partial(support.check, dynamic=True),
    "exported": _check_exported,
}


def every_way(quick=None, without=None):
    """All ways but the quick one are marked slow."""

    def marks(name):
        return [pytest.mark.slow] * (name != quick) + [pytest.mark.cpu_only] * (name == "exported")

    return pytest.mark.parametrize(
        "check", [pytest.param(x, id=name, marks=marks(name)) for name, x in _WAYS.items() if name != without]
    )


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def assert_fails(message, fn, *args):
    with pytest.raises((RuntimeError, IndexError), match=message):
        support.compile_whole(fn)(*args)

"""Runs one test of a layer under torch.compile, with its gradients, and from an exported program."""

import functools

import pytest
import torch
from torch.utils import _pytree as pytree

import exported
import support


def _check_exported(fn, *args, **options):
    exported.check(fn, *pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, args), **options)


_WAYS = [
    pytest.param(support.check, id="compiled"),
    pytest.param(functools.partial(support.check, dynamic=True), id="dynamic", marks=pytest.mark.slow),
    pytest.param(_check_exported, id="exported", marks=pytest.mark.cpu_only),
]
every_way = pytest.mark.parametrize("check", _WAYS)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def assert_fails(message, fn, *args):
    with pytest.raises((RuntimeError, IndexError), match=message):
        support.compile_whole(fn)(*args)

"""Sizes and numbers that are known only at the call. test_data_dependent.py has those that come from data."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import assert_same, check_calls, compile_whole

SHAPES = [(3, 7), (5, 11), (2, 130), (17, 2)]


@pytest.fixture
def model(module_floats):
    return nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.LayerNorm(24), nn.Softmax(1)).requires_grad_(False)


def test_dynamic_true(model, reference):
    check_calls(model, [(torch.randn(*shape, 16),) for shape in SHAPES], dynamic=True, reference=reference)


def test_mark_dynamic(model, graphs):
    compiled, first = compile_whole(model, freeze=True), torch.randn(4, 9, 16)
    torch._dynamo.mark_dynamic(first, [0, 1])
    compiled(first)
    for shape in SHAPES:
        assert_same(compiled, model, torch.randn(*shape, 16))
    assert len(graphs()) == 1


def test_automatic_switch(model, graphs):
    compiled = compile_whole(model)
    for shape in SHAPES:
        assert_same(compiled, model, torch.randn(*shape, 16))
    assert len(graphs()) == 2


def test_gradients(model, graphs, reference):
    compiled = compile_whole(model.requires_grad_(), dynamic=True, reference=reference)
    for shape in SHAPES:
        assert_same(compiled, model, torch.randn(*shape, 16, requires_grad=True))
    assert len(graphs()) == 2


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.new_ones(x.shape[0] // 2 + x.shape[1] % 3, x.shape[0] ** 2),
        lambda x: x.new_ones(int(x.shape[0] * 1.5) + 2),
        lambda x: x / math.sqrt(x.shape[1]) + x.shape[0] / x.shape[1],
        lambda x: x + torch.sym_max(x.shape[0], 8) - torch.sym_min(x.shape[1], 12),
        lambda x: x.new_full((2,), x.shape[0] > 8, dtype=torch.bool),
        lambda x: (x + 1, x.shape[0] * 2, x.shape[0] / 4, None, 7),
    ],
    ids=["integer", "truncated", "real", "extremes", "bool", "outputs"],
)
def test_arithmetic_on_sizes(fn, reference):
    calls = [(torch.randn(shape),) for shape in [(6, 10), (9, 14), (21, 5)]]
    check_calls(fn, calls, dynamic=True, reference=reference)


def test_strides_and_offsets(reference):
    def fn(x):
        return x.sum(1), x[1:]

    calls = [(torch.randn(7, 40 + step)[:, start::step],) for step, start in [(2, 3), (3, 5), (5, 2)]]
    check_calls(fn, calls, dynamic=True, reference=reference)


def test_python_numbers_that_change(graphs, reference):
    def fn(x, count, scale):
        return x * scale + count

    compiled = compile_whole(fn, reference=reference)
    for count, scale in [(2, 0.5), (3, 0.25), (-40, 3.5), (2**40, -1.0)]:
        assert_same(compiled, fn, torch.randn(5), count, scale)
    assert len(graphs()) == 2


def test_python_integers_may_pass_64_bits_on_the_way(reference):
    def fn(x, seed):
        return x + (seed * 6364136223846793005 + 1) % 1000, x * (seed**3 // 10**30)

    check_calls(fn, [(torch.randn(5), n) for n in (3, 2**40 + 7)], dynamic=True, reference=reference)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_interpolation(mode):
    def fn(x):
        return F.interpolate(x, scale_factor=(2.5, 1.15), mode=mode)

    calls = [(torch.randn(2, 3, *shape),) for shape in [(4, 6), (7, 5), (9, 30)]]
    check_calls(fn, calls, dynamic=True, fallback=True)

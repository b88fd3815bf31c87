"""Routines that run together, a band of rows at a time."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import braze
from support import assert_same, compile_whole

pytestmark = [pytest.mark.cpu_only, pytest.mark.usefixtures("no_gradients", "short_profiles")]


def layer(inputs, outputs, taps=1, **options):
    return nn.Sequential(nn.Conv2d(inputs, outputs, taps, **options), nn.ReLU6())


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def mobile():
    return nn.Sequential(
        layer(3, 24, 3, stride=2, padding=1),
        layer(24, 24, 3, padding=1, groups=24),
        layer(24, 20),
        Residual(layer(20, 70), layer(70, 70, 5, padding=4, dilation=2, groups=70), layer(70, 20)),
        layer(20, 64),
        layer(64, 64, 3, stride=2, padding=(5, 1), groups=64),
    )


def longest_chain(compiled, *args):
    return max(step.chained for step in braze.profile(compiled, *args).steps)


@pytest.mark.parametrize("freeze", [pytest.param(False, marks=pytest.mark.slow), True])
def test_any_size_and_any_team_give_the_same_bits(freeze, set_threads):
    model = mobile()
    compiled = compile_whole(model, dynamic=True, freeze=freeze)
    for shape in [(2, 3, 120, 101), (7, 3, 33, 61), (3, 3, 9, 400), (2, 3, 301, 19)]:
        x = torch.randn(shape)
        assert_same(compiled, model, x)
        results = []
        # So many threads would repeat too many lines, and run the steps apart.
        for threads in (1, 3, 40):
            set_threads(threads)
            results.append(compiled(x))
        set_threads(2)
        assert all(torch.equal(results[0], result) for result in results)
    assert longest_chain(compiled, x) >= 2


def test_rows_of_matmuls():
    def layers(x, a, b, c):
        return F.gelu((x.sin() @ a).relu() @ b.t()) @ c

    args = [torch.randn(shape, dtype=torch.float64) for shape in [(1501, 9), (9, 50), (41, 50), (41, 17)]]
    compiled = compile_whole(layers)
    assert_same(compiled, layers, *args)
    assert longest_chain(compiled, *args) == 2


@pytest.mark.parametrize(
    ("finish", "chained"),
    [
        (lambda x, hidden, y: y, 1),
        (lambda x, hidden, y: (y, hidden.flip(2)), 0),
        (lambda x, hidden, y: x.copy_(y), 0),
    ],
    ids=["plain", "another_reader", "in_place"],
)
def test_another_reader_or_a_write_in_place_keeps_steps_apart(finish, chained):
    first, second = layer(16, 40), layer(40, 16, 3, padding=1, groups=8)

    def fn(x):
        hidden = first(x)
        return finish(x, hidden, second(hidden))

    # A step that packs live weights would itself come between the two.
    compiled = compile_whole(fn, freeze=True)
    x = torch.randn(1, 16, 64, 64).contiguous(memory_format=torch.channels_last)
    assert_same(compiled, fn, x)
    assert longest_chain(compiled, x) == chained

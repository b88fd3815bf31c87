"""Epilogues that a CPU routine does in registers, and their near misses."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import assert_same, compile_whole

pytestmark = [pytest.mark.cpu_only, pytest.mark.usefixtures("no_gradients")]

# name: (what follows the product, given a row and a tensor like it; whether that is an ending)
EPILOGUES = {
    "nothing": (lambda y, row, like: y, True),
    "bias": (lambda y, row, like: row + y, True),
    "all": (lambda y, row, like: F.relu6(like + (y + row)), True),
    "in_place": (lambda y, row, like: like.add_(y).relu_(), True),
    "upper_limit": (lambda y, row, like: y.clamp(max=-2), True),
    "crossed_limits": (lambda y, row, like: y.clamp(3, -3), True),
    "limits_in_another_order": (lambda y, row, like: y.clamp(max=-3).clamp(min=3), False),
    "bias_last": (lambda y, row, like: y + like + row, False),
    "bias_for_each_matrix": (lambda y, row, like: y + like[:, :1], False),
    "reversed_residual": (lambda y, row, like: y + like.flip(1), False),
    "sum_twice": (lambda y, row, like: y + y, False),
    "two_results": (lambda y, row, like: (y, y.relu()), False),
}


def whole_numbers(*shape):
    return torch.randint(-3, 4, shape).float()


@pytest.mark.parametrize("name", EPILOGUES)
def test_matmuls(name, dumped):
    epilogue, is_ending = EPILOGUES[name]

    def layer(x, w, row, like):
        return epilogue(x @ w, row, like)

    args = [whole_numbers(*shape) for shape in [(2, 70, 20), (2, 20, 80), (80,), (2, 70, 80)]]
    args[0][0, 3, 5], args[0][1, 69, 0] = torch.nan, torch.inf
    assert_same(compile_whole(layer), layer, *args, tolerance=0)
    assert ("job.ending" in dumped("kernels.c")) == is_ending


@pytest.mark.parametrize("groups", [1, 2, 64])
def test_convolutions_with_batch_norm(groups, dumped):
    norm = nn.BatchNorm2d(64).eval()
    for statistic in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        statistic.uniform_(0.5, 2)
    model = nn.Sequential(
        nn.Conv2d(64, 64, 3, stride=2, padding=1, groups=groups, bias=False), norm, nn.ReLU6()
    )
    compiled = compile_whole(model, dynamic=True, freeze=True)
    for shape in [(2, 64, 30, 17), (3, 64, 5, 9)]:
        assert_same(compiled, model, torch.randn(shape).contiguous(memory_format=torch.channels_last))
    assert "ending.scales" in dumped("kernels.c")

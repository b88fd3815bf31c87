"""Inference graphs that skip AOTAutograd, and those that must not."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import assert_close, assert_same, check, compile_whole, default_device


def writes_through_views(x):
    y = x * 2
    row, flat = y[1], y.view(-1)
    y.t()[0].add_(x[:, 1])
    row.relu_()
    return flat + 1, row, y


def writes_to_a_copy(x):
    copies = x.t().reshape(-1), x.to(torch.float64), F.pad(x, (0, 0)), x.repeat(1, 1), x.roll(0, 0)
    return [copy.add_(1) for copy in copies]


def writes_to_no_copy(x):
    for same in (x.reshape(-1), x.to(x.dtype), x.contiguous(), x.detach()):
        same.add_(1)
    return x.sum()


def writes_to_a_constant(x):
    total = torch.tensor([1.0, 2.0, 3.0, 4.0])
    total += x[0]
    x[1] = 5.0
    return total * torch.tensor(2.0).add_(1)


def changes_modes(x):
    with torch.no_grad(), torch.autocast(x.device.type, torch.bfloat16):
        y = x @ x.t()
    return y, x @ x.t()


@pytest.mark.parametrize(
    "fn", [writes_through_views, writes_to_a_copy, writes_to_no_copy, writes_to_a_constant, changes_modes]
)
def test_traced_directly(fn):
    assert check(fn, torch.randn(4, 4)).aot_autograd_reason is None


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_batch_norm_is_folded(mode):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout()).eval()
    model[1].running_mean.normal_()
    with mode():
        record = check(model, torch.randn(2, 3, 9, 9), freeze=True)
    assert record.aot_autograd_reason is None
    assert record.prepare_kernels


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_statistics_change_without_gradients(mode):
    norm, twin, x = nn.BatchNorm1d(4), nn.BatchNorm1d(4), torch.randn(9, 4)
    with mode():
        assert_close(compile_whole(norm, freeze=True)(x), twin(x))
    assert_close(norm.state_dict(), twin.state_dict())


def changes_sizes(x):
    return (x + 1).unsqueeze_(0)


def reads_storage_after_a_write(x):
    y = x + 1
    y.as_strided((2, 2), (1, 2)).zero_()
    return y


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (changes_sizes, "unsqueeze_"),
        (reads_storage_after_a_write, "as_strided"),
        (lambda x: (x + 1, x[1:]), "view of an input"),
        (lambda x: x.data.mul_(2) + x, "data"),
        (lambda x: torch.add(x, 1, out=torch.empty_like(x)), "add.out"),
        (lambda x: torch.vmap(torch.sum)(x), "it calls"),
    ],
)
def test_left_to_aot_autograd(fn, reason):
    assert reason in check(fn, torch.randn(4, 4), fallback=True).aot_autograd_reason


def test_gradients_turned_on_inside():
    def fn(x):
        with torch.enable_grad():
            return x.sin()

    x = torch.randn(3, requires_grad=True)
    with torch.no_grad():
        y = compile_whole(fn)(x)
    assert_close(torch.autograd.grad(y.sum(), x), [x.detach().cos()])


def test_mode_that_the_graph_leaves_changed():
    def fn(x):
        torch.set_grad_enabled(False)
        return x + 1

    with torch.enable_grad():
        compile_whole(fn)(torch.ones(2))
        assert not torch.is_grad_enabled()


def test_giving_up_inside_autocast_leaves_it():
    def fn(x):
        before = x @ x
        with torch.autocast(x.device.type, torch.bfloat16):
            return before, (x @ x).unsqueeze_(0)

    assert check(fn, torch.randn(4, 4)).aot_autograd_reason
    assert not torch.is_autocast_enabled(default_device().type)
    assert torch.is_autocast_cache_enabled()


def test_written_input_is_returned_itself_and_autograd_notices(graphs):
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    product = weight * x
    doubled, same = compile_whole(lambda x: (x * 2, x.neg_()))(x)
    assert same is x
    assert (doubled.tolist(), x.tolist()) == ([2, 2, 2], [-1, -1, -1])
    assert graphs()[0].aot_autograd_reason is None
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_symbolic_sizes_cross_a_graph_break(graphs):
    def fn(x):
        y = x.new_ones(x.shape[0] * 2).add_(x.sum())
        torch._dynamo.graph_break()
        return y.view(2, -1) * 3

    compiled, x = torch.compile(fn, backend="braze"), torch.randn(5)
    torch._dynamo.mark_dynamic(x, 0)
    assert_close(compiled(x), fn(x))
    assert_same(compiled, fn, torch.randn(9))
    assert [record.aot_autograd_reason for record in graphs()] == [None, None]

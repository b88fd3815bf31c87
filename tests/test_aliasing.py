"""Mutated inputs, and tensors that share memory."""

import pytest
import torch
from torch import nn

from support import assert_close, assert_same, check, compile_whole


def update(head, tail):
    head.neg_()
    return tail * 3 + head


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.add_(1),
        lambda x: x[1:, ::2].mul_(2).sum(),
        lambda x: (x * 2, x.zero_(), x + 1),
        lambda x: x.copy_(x.flip(0)),
        lambda x: (x, x.t(), x[1], x.view(torch.int32)),
        lambda x: ((y := x + 1), y[1:], y.t(), y),
        lambda x: ((y := x.exp())[0], y[2]),
        lambda x: (x + 1, x + 1),
    ],
    ids=["whole", "slice", "before_and_after", "reversed", "input_views", "views", "siblings", "twins"],
)
def test_mutation_and_views(fn, reference):
    check(fn, torch.randn(6, 4)[2:], reference=reference)


def test_output_can_be_changed_in_place_under_autograd(reference):
    model = nn.Linear(4, 5)
    compiled = compile_whole(model, reference=reference)
    assert_same(
        lambda x: compiled(x).relu_(), lambda x: model(x).relu_(), torch.randn(2, 3, 4, requires_grad=True)
    )


def test_mutation_bumps_the_version_counter():
    x = torch.ones(3)
    compile_whole(lambda x: x.add_(1))(x)
    assert x._version > 0


def test_running_statistics(reference):
    norm, twin, x = nn.BatchNorm1d(4), nn.BatchNorm1d(4), torch.randn(9, 4)
    compiled = compile_whole(norm, reference=reference)
    for _ in range(2):
        assert_close(compiled(x), twin(x))
    assert_close(norm.state_dict(), twin.state_dict())


@pytest.mark.parametrize("dynamic", [False, True])
def test_overlap_on_a_later_call(dynamic, graphs, reference):
    compiled, buffer = (
        compile_whole(update, dynamic=dynamic, fallback=True, reference=reference),
        torch.randn(20),
    )
    assert_same(compiled, update, torch.randn(10), torch.randn(10))
    assert_same(compiled, update, buffer[:10], buffer[10:])
    assert graphs()[0].fallback_ops == []
    for start in (9, 4, 0):
        assert_same(compiled, update, buffer[:10], buffer[start : start + 10])
        assert_same(compiled, update, buffer[start : start + 10], buffer[:10])
    assert graphs()[0].fallback_ops == ["overlapping inputs"]


def test_overlap_that_moves_after_the_first_call(graphs, reference):
    compiled, buffer = (
        compile_whole(update, dynamic=False, fallback=True, reference=reference),
        torch.randn(20),
    )
    assert_same(compiled, update, buffer[:10], buffer[4:14])
    assert graphs()[0].fallback_ops == []
    assert_same(compiled, update, buffer[:10], buffer[2:12])
    assert_same(compiled, update, torch.randn(10), torch.randn(10))


@pytest.mark.cpu_only
def test_overlap_without_a_shared_storage():
    array = torch.arange(14.0).numpy()
    expected = torch.arange(14.0)
    actual = compile_whole(update, fallback=True)(torch.from_numpy(array[:10]), torch.from_numpy(array[4:]))
    assert_close([actual, torch.from_numpy(array)], [update(expected[:10], expected[4:]), expected])


def test_columns_of_one_matrix_do_not_overlap(reference):
    matrix = torch.randn(5, 8)
    compiled = compile_whole(update, reference=reference)
    assert_same(compiled, update, torch.randn(5, 8)[:, :4], torch.randn(5, 8)[:, 4:])
    assert_same(compiled, update, matrix[:, :4], matrix[:, 4:])
    with pytest.raises(RuntimeError, match=r"overlap.*fallback=True"):
        compiled(matrix[:, :4], matrix[:, 3:7])


def test_lazily_negated_input(reference):
    def fn(x):
        return x + 1, x.clone()

    compiled = compile_whole(fn, fallback=True, reference=reference)
    assert_same(compiled, fn, torch.randn(5))
    assert_same(compiled, fn, torch._neg_view(torch.randn(5)))


def test_as_strided_counts_from_the_storage():
    def fn(x):
        return x.as_strided((2, 2), (2, 1), 3) + 1

    compiled, base = compile_whole(fn, fallback=True), torch.arange(20.0)
    for start in (0, 2, 1):
        assert_same(compiled, fn, base[start : start + 10])

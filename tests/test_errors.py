"""A bad value raises an ordinary exception, and the next call works."""

import pytest
import torch

from support import assert_same, compile_whole


def look_up(table, index):
    return table[index] + 1


def divide(a, b):
    return a // b


def source_line(fn):
    return f"test_errors.py:{fn.__code__.co_firstlineno + 1}"


@pytest.mark.parametrize("kind", [IndexError, RuntimeError])
@pytest.mark.parametrize("bad", [4, -5, 2**40])
def test_index_out_of_range(bad, kind, reference):
    compiled, table = compile_whole(look_up, reference=reference), torch.randn(4, 3)
    with pytest.raises(kind, match=source_line(look_up)):
        compiled(table, torch.tensor([0, bad]))
    assert_same(compiled, look_up, table, torch.tensor([3, -4]))


@pytest.mark.parametrize("kind", [ZeroDivisionError, RuntimeError])
def test_zero_divisor(kind, reference):
    compiled, a = compile_whole(divide, reference=reference), torch.arange(3)
    with pytest.raises(kind, match=source_line(divide)):
        compiled(a, torch.tensor([1, 0, 2]))
    assert_same(compiled, divide, a, torch.tensor([1, -1, 2]))


def test_too_little_memory():
    def fn(x, n):
        wide = x.expand(n, 4).cumsum(0)
        return wide.cumsum(1).amax()

    compiled = compile_whole(fn, dynamic=True)
    assert_same(compiled, fn, torch.ones(1, 4), 5)
    with pytest.raises(RuntimeError, match="memory"):
        compiled(torch.ones(1, 4), 2**50)
    assert_same(compiled, fn, torch.ones(1, 4), 6)


def test_input_whose_storage_was_freed():
    compiled, a, b = compile_whole(divide), torch.randn(3), torch.randn(3)
    assert_same(compiled, divide, a, b)
    b.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage has been freed"):
        compiled(a, b)

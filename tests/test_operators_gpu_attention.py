"""PyTorch's GPU attention operators, which trace on any device, so that Braze can run them on the CPU."""

import math

import pytest
import torch

from operators import every_path
from support import assert_close, compile_whole

aten = torch.ops.aten
lengths = pytest.mark.parametrize(("queries", "keys"), [(32, 32), (5, 40), (12, 7), (1, 6)])


def operands(queries, keys, key_heads=4):
    return (
        torch.randn(2, 4, queries, 8),
        torch.randn(2, key_heads, keys, 8),
        torch.randn(2, key_heads, keys, 8),
    )


def by_definition(q, k, v, *, bias=0, diagonal=None, scale=8**-0.5):
    """The result and the logsumexp. Query i sees the keys up to i + diagonal."""
    k, v = (x.repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    scores = q @ k.mT * scale + bias
    if diagonal is not None:
        scores = scores.where(torch.ones_like(scores, dtype=torch.bool).tril(diagonal), -math.inf)
    return scores.softmax(-1).nan_to_num(0) @ v, scores.logsumexp(-1).nan_to_num(neginf=0)


@lengths
@every_path
def test_flash_lines_up_the_last_query_with_the_last_key(path, queries, keys):
    def fn(q, k, v):
        return aten._scaled_dot_product_flash_attention(q, k, v, is_causal=True, scale=0.5)[:2]

    args = operands(queries, keys, key_heads=2)
    assert_close(compile_whole(fn, **path)(*args), by_definition(*args, diagonal=keys - queries, scale=0.5))


@lengths
@every_path
def test_efficient_pads_its_logsumexp(path, queries, keys):
    def fn(q, k, v, bias):
        return aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, is_causal=True)[:2]

    args, bias = operands(queries, keys), torch.randn(2, 1, queries, keys).expand(-1, 4, -1, -1)
    result, logsumexp = by_definition(*args, bias=bias, diagonal=0)
    padded = torch.nn.functional.pad(logsumexp, (0, -queries % 32), value=math.inf)
    assert_close(compile_whole(fn, **path)(*args, bias), (result, padded))


@lengths
@every_path
def test_cudnn_gives_its_logsumexp_as_a_column(path, queries, keys):
    def fn(q, k, v, bias):
        return aten._scaled_dot_product_cudnn_attention(q, k, v, bias, True, is_causal=True)[:2]

    args, bias = operands(queries, keys, key_heads=1), torch.randn(queries, keys)
    bias[-1] = -math.inf
    result, logsumexp = by_definition(*args, bias=bias, diagonal=0)
    assert_close(compile_whole(fn, **path)(*args, bias), (result, logsumexp[..., None]))


@pytest.mark.parametrize("name", ["efficient", "cudnn"])
def test_logsumexp_is_optional(name):
    operator = getattr(aten, f"_scaled_dot_product_{name}_attention")
    args = operands(6, 11)
    assert_close(compile_whole(lambda *x: operator(*x, None, False)[0])(*args), by_definition(*args)[0])

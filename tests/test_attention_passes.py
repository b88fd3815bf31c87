"""Masks that the compiler drops or must keep, and heads that share their keys."""

import pytest
import torch
import torch.nn.functional as F

from support import check

pytestmark = pytest.mark.usefixtures("no_gradients")


def packed_causal(positions):
    """As transformers writes it: a position that does not follow the last starts another sequence."""
    sequence = (torch.diff(positions, prepend=positions[:1] - 1) != 1).cumsum(0)
    return (positions <= positions[:, None]) & (sequence == sequence[:, None])


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    ("make", "is_needed"),
    [
        (lambda i: (i[:, None] >= 0).expand(-1, len(i)), False),
        (packed_causal, False),
        (lambda i: packed_causal(i % 5), True),
        (lambda i: i <= i[:, None] + 1, True),
    ],
    ids=["everything", "causal", "packed", "ahead"],
)
def test_masks_of_positions(make, is_needed, dynamic, dumped):
    def fn(q, k):
        return F.scaled_dot_product_attention(q, k, k, make(torch.arange(q.shape[2]))[None, None])

    check(fn, torch.randn(2, 3, 12, 8), torch.randn(2, 3, 12, 8), dynamic=dynamic)
    assert ("-inf" in dumped("ir.txt")) == is_needed


def test_a_row_hidden_by_a_finite_bias_still_attends():
    def fn(q, k, visible):
        return F.scaled_dot_product_attention(q, k, k, torch.where(visible, 0.0, -65536.0))

    visible = torch.arange(40) < torch.tensor([0, 7]).view(2, 1, 1, 1)
    # Beside so large a bias, float32 keeps the scores to 1/128.
    check(fn, torch.randn(2, 3, 1, 8), torch.randn(2, 3, 40, 8), visible, tolerance=2**-7)


@pytest.mark.parametrize("mask_heads", [1, 6])
@pytest.mark.parametrize("keys", [40, 1500])
def test_one_query_over_shared_heads(keys, mask_heads):
    def fn(query, key, value, mask):
        key, value = (x[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) for x in (key, value))
        return F.scaled_dot_product_attention(query, key, value, mask)

    mask = torch.rand(2, mask_heads, 1, keys) < 0.7
    mask[0, :, :, keys // 3 :] = False
    key, value = torch.randn(2, 2, 2, keys, 16)
    record = check(fn, torch.randn(2, 6, 1, 16), key.clone(), value.clone(), mask)
    assert record.scratch_bytes < key.nbytes / 2

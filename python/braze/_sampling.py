"""How a packaged decoder picks a token, as tensor code, so that a GPU does it without the host."""

import torch
from torch import Tensor

_DIGIT_BITS = 4
# SplitMix64's constants, as signed integers.
_GOLDEN, _FIRST_MIX, _SECOND_MIX = (
    constant - 2**64 for constant in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def keep_top_k(logits: Tensor, k: Tensor) -> Tensor:
    return _keep_highest(logits, torch.ones_like(logits), k.to(logits.dtype))


def keep_top_p(logits: Tensor, temperature: Tensor, p: Tensor) -> Tensor:
    weights = ((logits - logits.amax()) / temperature).exp()
    return _keep_highest(logits, weights, p * weights.sum())


def _keep_highest(logits: Tensor, weights: Tensor, wanted: Tensor) -> Tensor:
    """Hides all but the fewest highest logits whose weights add up to `wanted`, and those that tie with them.

    The lowest one kept is found a digit at a time, which is much quicker than sorting a vocabulary.
    """
    bits = logits.view(torch.int32)
    keys = torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    digits = torch.arange(1, 2**_DIGIT_BITS, device=logits.device)
    lowest = torch.full((), -(2**31), device=logits.device)
    for place in reversed(range(0, 32, _DIGIT_BITS)):
        candidates = (lowest + digits * 2**place).int()
        kept = torch.where(keys >= candidates[:, None], weights, 0).sum(1)
        lowest = lowest + ((kept >= wanted) & (kept > 0)).sum() * 2**place
    return torch.where(keys >= lowest.int(), logits, -torch.inf)


def sample(logits: Tensor, temperature: Tensor, seed: Tensor, position: Tensor) -> Tensor:
    """The highest logit after adding Gumbel noise is distributed as the softmax is."""
    count = logits.shape[0]
    state = seed + (position * count + torch.arange(count, device=logits.device)) * _GOLDEN
    state = (state ^ _shift_right(state, 30)) * _FIRST_MIX
    state = (state ^ _shift_right(state, 27)) * _SECOND_MIX
    uniform = (_shift_right(state, 41).int().float() + 0.5) * 2.0**-23
    return (logits - temperature * (-uniform.log()).log()).argmax()


def _shift_right(bits: Tensor, places: int) -> Tensor:
    return (bits >> places) & ((1 << (64 - places)) - 1)

"""Compiled optimizer steps, and the operators on lists that they are made of."""

import functools

import pytest
import torch

from operators import static_paths
from support import assert_close, check

SHAPES = [(), (1,), (7,), (33, 17), (4, 5, 6), (128, 64), *((n + 8, 3) for n in range(4))]
OPTIMIZERS = {
    "adamw": functools.partial(torch.optim.AdamW, lr=0.01, foreach=True),
    "adam one by one": functools.partial(torch.optim.Adam, lr=0.01, amsgrad=True, foreach=False),
    "sgd": functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.1, foreach=True),
}


@pytest.mark.parametrize(
    "name",
    [
        "adamw",
        pytest.param("adam one by one", marks=pytest.mark.slow),
        pytest.param("sgd", marks=pytest.mark.slow),
    ],
)
def test_a_step_is_a_few_kernels(name, graphs):
    ours = [torch.randn(shape, requires_grad=True) for shape in SHAPES]
    theirs = [x.detach().clone().requires_grad_() for x in ours]
    step = torch.compile(OPTIMIZERS[name](ours).step, backend="braze", options={"fallback": False})
    eager = OPTIMIZERS[name](theirs)
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = b.grad = torch.randn_like(a)
        step()
        eager.step()
    assert_close(ours, theirs, 1e-5)
    assert 1 <= graphs()[-1].kernels <= 3


@static_paths
def test_operators_on_lists(path):
    def fn(a, b, factor):
        return (
            torch._foreach_add(a, b, alpha=2),
            torch._foreach_sub(a, [1.5, 2]),
            torch._foreach_mul(a, factor),
            torch._foreach_clamp_min(a, 0.25),
            torch._foreach_addcdiv(a, a, b, [0.5, 3]),
            torch._foreach_lerp(a, b, b),
            torch._foreach_pow(b, 2),
            torch._foreach_pow(0.9, b),
            torch._foreach_norm(a, 1),
            torch._foreach_rsqrt(b),
        )

    shapes = [(3, 5), (19,)]
    check(
        fn, [torch.randn(x) for x in shapes], [torch.rand(x) + 0.5 for x in shapes], torch.tensor(3.0), **path
    )

"""Sizes and numbers that depend on data, under torch.compile and in packages."""

import pytest
import torch

from support import assert_same, compile_whole

pytestmark = pytest.mark.cpu_only

T = torch.tensor
NAN = float("nan")


def grid(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def masks(x):
    column = x[:, 0] > 0
    return (
        x[x > 0].exp().sum(),
        x[column] @ x.t(),
        x[:, x[0] < 0],
        x.masked_select(x[1] > 0),
        x.nonzero(),
        torch.where(x < 0),
        (x > 0).nonzero_static(size=5, fill_value=-7),
    )


def assignments(x):
    y, z, w, column = x.clone(), x.clone(), x.clone(), x[:, 0] > 0
    y[x > 0] = x[x > 0].sqrt()
    z[column] += x[column] * 2
    w[column, T([1])] = 5.0
    return y, z, w


def counts(i, x):
    return (
        i.bincount(),
        i.bincount(x, minlength=4),
        torch.repeat_interleave(i),
        x.expand(2, -1).repeat_interleave(i, dim=1),
    )


def distinct(x):
    options = {"return_inverse": True, "return_counts": True}
    return (
        x.unique(**options),
        x.unique_consecutive(**options),
        x.unique(dim=0, **options),
        # PyTorch traces other strides than eager gives.
        [part.contiguous() for part in x.unique_consecutive(dim=1, **options)],
    )


def numbers(x, i, scale, flag):
    start, end = i.tolist()
    factor, is_set = scale.item(), flag.item()
    torch._check(end >= 0)
    return (
        x[start:end] * factor,
        x[start] + 1,
        x.new_ones(end * 2 + 1),
        torch.full((2,), is_set),
        start + end,
        torch.sym_max(start, 1) / 2 > factor,
    )


def splits(x, lengths):
    return [part.sum(0) for part in x.split(lengths.tolist())]


GRIDS = [grid(4, 5), grid(4, 5).abs(), -grid(4, 5).abs(), grid(4, 5).relu()]
CASES = {
    masks: [(x,) for x in GRIDS],
    assignments: [(x,) for x in GRIDS],
    counts: [(T(i), grid(5)) for i in ([1, 0, 3, 3, 7], [0, 0, 0, 0, 0], [40, 1, 0, 2, 0])],
    distinct: [
        (T(rows),)
        for rows in (
            [[2, 2, 1], [0, 0, 5], [2, 2, 1], [2, 2, 0]],
            [[7, 7, 7]] * 4,
            [[-1, 3, 2], [4, 0, 0], [-1, 3, 1], [9, 8, 8]],
        )
    ],
    numbers: [
        (grid(6, 3), T(i), T(scale), T(flag))
        for i, scale, flag in [([1, 4], 0.5, True), ([-2, 9], -3.0, False), ([3, 0], 8.0, True)]
    ],
    splits: [(grid(6, 2), T(lengths)) for lengths in ([1, 2, 3], [0, 6, 0])],
}
each_case = pytest.mark.parametrize("fn", CASES, ids=lambda fn: fn.__name__)


@each_case
def test_compiled(fn, graphs, reference):
    compiled = compile_whole(fn, reference=reference)
    for args in CASES[fn]:
        assert_same(compiled, fn, *args)
    assert len(graphs()) == 1


@pytest.mark.slow
def test_gradients_with_dynamic_sizes():
    def fn(x, i):
        y = x * 2
        y[x < -1] = x[x < -1].sin()
        return y[x > 0].exp(), x.masked_select(x < 0), x.repeat_interleave(i, dim=0)

    compiled = compile_whole(fn, dynamic=True)
    for x in (grid(4, 5), grid(4, 7).abs()):
        assert_same(compiled, fn, x.requires_grad_(), T([2, 0, 1, 3]))


def test_gradients():
    def fn(x):
        return x[x > 0].exp()

    assert_same(compile_whole(fn), fn, grid(4, 5).requires_grad_())


def test_large_tensors_and_nan():
    def fn(x):
        kept = x[x != 0]
        return kept, kept.unique()

    x = grid(200_000).mul(20).round()
    x[[5, 777]] = NAN
    assert_same(compile_whole(fn), fn, x)


def test_errors_leave_the_program_usable(reference):
    def fn(x, i, values):
        y = x.clone()
        y[x > 0] = values
        start = i[0].item()
        torch._check(start + 2 <= x.shape[0])
        torch._check(start >= 0)
        return y.narrow(0, start, 2), i.bincount()

    compiled, x = compile_whole(fn, reference=reference), T([1.0, -1, 2, -2])
    for args, message in [
        ((x.abs(), T([1, 1]), grid(2)), "must equal"),
        ((x, T([1 << 40, 1]), grid(2)), "at most 2|u0"),
        ((x, T([1, -1]), grid(2)), "non-negative"),
        ((x, T([1, 1 << 59]), grid(2)), "out of memory"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            compiled(*args)
        assert_same(compiled, fn, x, T([2, 0]), grid(2))


def test_fallbacks_and_the_program_share_their_numbers(graphs, reference):
    def fn(x):
        kept = x[x > 0]
        spectrum = torch.view_as_complex(kept.new_ones(kept.shape[0], 2)) * (kept.shape[0] / 2)
        count = spectrum.nonzero().shape[0]
        return x.new_ones(int(count * 1.5)), spectrum.abs()

    compiled = compile_whole(fn, fallback=True, reference=reference)
    for x in GRIDS:
        assert_same(compiled, fn, x)
    assert "aten.index.Tensor" not in graphs()[0].fallback_ops

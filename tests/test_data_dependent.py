"""Sizes and numbers that depend on data, under torch.compile and in packages."""

import pytest
import torch
import torch.nn.functional as F

import exported
from exported import AUTO, both_dialects, each_of
from operators import grid
from packages import packaged
from support import assert_same, call_until_reported, check, check_calls, compile_whole

T = torch.tensor
NAN = float("nan")
# It traces a weighted bincount as integers, and cannot save a program that returns a bool from data.
OLDEST_TORCH = torch.__version__ < "2.12"


def masks(x):
    column = x[:, 0] > 0
    return (
        x[x > 0].exp().sum(),
        x[column] @ x.t(),
        x[:, x[0] < 0],
        x.masked_select(x[1] > 0),
        x.nonzero(),
        x[0, 0].nonzero(),
        torch.where(x < 0),
        (x > 0).nonzero_static(size=5, fill_value=-7),
    )


def routines(x):
    rows = x[x[:, 0] > 0]
    image, heads = rows[:, None, :], rows[None, None]
    return (
        rows.t() @ rows,
        F.conv1d(image, x[:2, None, :3]),
        F.scaled_dot_product_attention(heads, x[None, None], x[None, None]),
        F.layer_norm(rows, (5,)).softmax(0),
        rows.sort(0).values.cumsum(0),
        torch.cat([rows[1:], x, rows[-2:]]).mean(0),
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
        i.bincount(None if OLDEST_TORCH else x, minlength=4),
        torch.repeat_interleave(i),
        x.expand(2, -1).repeat_interleave(i, dim=1),
    )


def distinct(x):
    options = {"return_inverse": True, "return_counts": True}
    return (
        x.unique(**options),
        x.unique_consecutive(**options),
        x.unique(dim=0, **options),
        x.unique_consecutive(dim=1, **options),
        x.unique(dim=-1, **options),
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
        None if OLDEST_TORCH else torch.sym_max(start, 1) / 2 > factor,
    )


def splits(x, lengths):
    return [part.sum(0) for part in x.split(lengths.tolist())]


GRIDS = [grid(4, 5), grid(4, 5).abs(), -grid(4, 5).abs(), grid(4, 5).relu()]
CASES = {
    masks: [(x,) for x in GRIDS],
    routines: [(x,) for x in GRIDS],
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


@each_of(CASES, masks, counts, numbers)
def test_compiled(fn):
    check_calls(fn, CASES[fn])


@each_of(CASES, distinct)
@pytest.mark.cpu_only
def test_interpreted(fn):
    check_calls(fn, CASES[fn], reference=True)


@each_of(CASES, assignments, numbers)
@both_dialects
def test_packaged(fn, decompose):
    exported.check(fn, *CASES[fn][0], also=CASES[fn][1:], decompose=decompose)


def test_distinct_floats_are_counted_in_integers():
    def fn(x):
        return x.unique(return_inverse=True, return_counts=True)

    assert_same(compile_whole(fn), fn, grid(9).round().bfloat16())


def test_package_with_dynamic_sizes_and_errors():
    def fn(x, i):
        kept = x[i > 0]
        torch._check(kept.shape[0] % 2 == 1)
        return kept[0], kept.shape[0], x.new_ones(torch.sym_int(kept.shape[0] * 1.5)), x.max().item()

    others = [(grid(7, 3), T([0, 0, 0, 0, 0, 0, 5]))]
    model = exported.check(fn, grid(4, 3), T([1, 0, 2, 2]), dynamic=({0: AUTO}, {0: AUTO}), also=others)
    with pytest.raises(RuntimeError, match="Mod"):
        model(grid(4, 3), T([1, 0, 0, 2]))
    exported.assert_same_call(model, fn, *others[0])


@pytest.mark.slow
def test_one_package_for_both_devices():
    x = grid(4, 5)
    model = packaged(exported.export(masks, x), targets=["portable", "sm_90"])
    exported.assert_same_call(model, masks, x)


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


@pytest.mark.slow
def test_mixture_of_experts():
    def fn(x, experts, gate):
        choice, total = (x @ gate).argmax(-1), torch.zeros_like(x)
        for number, weight in enumerate(experts):
            (tokens,) = torch.where(choice == number)
            total.index_add_(0, tokens, (x[tokens] @ weight).relu())
        return total

    x, *weights = args = grid(40, 16), grid(2, 16, 16), grid(16, 2)
    exported.check(fn, *args, dynamic=({0: AUTO}, None, None), also=[(x[:1], *weights)])
    assert_same(compile_whole(fn), fn, *(x.requires_grad_() for x in args))


@pytest.mark.slow
def test_extremes_of_nothing_are_errors():
    def fn(x):
        return x[x > 0].max(), x[x < 1].argmin()

    compiled = compile_whole(fn)
    assert_same(compiled, fn, grid(9))
    for x in (-grid(9).abs(), grid(9).abs() + 1):
        with pytest.raises(RuntimeError, match=r"no elements|Ne\(u"):
            compiled(x)


@pytest.mark.slow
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
        ((x, T([1, 1 << 59]), grid(2)), "memory"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            compiled(*args)
        assert_same(compiled, fn, x, T([2, 0]), grid(2))


@pytest.mark.cpu_only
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


@pytest.mark.cpu_only
def test_sizes_from_data_that_are_easily_lost():
    def select(x):
        return x.unique_consecutive(dim=-1).contiguous(), x[0, 0].nonzero()

    check(select, torch.tensor([[1, 1, 2], [3, 3, 3]]))


@pytest.fixture
def data_dependent():
    with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
        yield


def test_size_from_a_mask(reference, data_dependent):
    def fn(x):
        kept = x[x > 0].exp()
        return kept, kept.sum(), x.new_ones(int(kept.shape[0] * 1.5))

    calls = [(x,) for x in (torch.randn(20), torch.ones(20), -torch.ones(20), torch.arange(20.0) - 18)]
    check_calls(fn, calls, fallback=True, reference=reference)


def test_item(reference, data_dependent):
    def fn(x, count, scale, flag):
        return x.new_ones(count.item()) * scale.item(), x.new_full((2,), flag.item(), dtype=torch.bool)

    compiled = compile_whole(fn, fallback=True, reference=reference)
    for numbers in [(3, 0.5, True), (0, 2.0, False), (70, -1.5, True)]:
        assert_same(compiled, fn, torch.randn(4), *map(torch.tensor, numbers))


@pytest.mark.parametrize(
    "condition",
    [lambda n, x: n <= 6, lambda n, x: n == x.shape[0], lambda n, x: n % 2 == 0, lambda n, x: n * n < 40],
    ids=["bound", "equal", "even", "other"],
)
def test_assertion_on_an_item(condition, reference, data_dependent):
    def fn(x, count):
        # Dynamo would guard the value of an input on the CPU.
        n = (count + 0).item()
        torch._check(condition(n, x))
        return x.new_ones(n) + x.sum()

    compiled = compile_whole(fn, dynamic=True, fallback=True, reference=reference)
    assert_same(compiled, fn, torch.randn(6), torch.tensor(6))
    with pytest.raises(RuntimeError):
        call_until_reported(compiled, torch.randn(6), torch.tensor(7))
    assert_same(compiled, fn, torch.randn(4), torch.tensor(4))

"""Sizes, conditions, weights and regions of exported programs."""

import collections

import pytest
import torch
from torch import nn
from torch.export import Dim

from exported import AUTO, assert_same_call, both_dialects, both_tracers, check, load
from operators import sample
from support import assert_close

pytestmark = pytest.mark.cpu_only


def test_numbers_made_from_sizes():
    def fn(x):
        n = x.shape[0]
        return (
            [torch.tensor([n, n // 2]), torch.arange(n) * n, x / torch.sym_sqrt(n), x * (1 / n), x + n * 0.7],
            [
                x[: torch.sym_int(n / 2)],
                x[: torch.sym_int(n * 0.75)],
                x[-1],
                torch.full((n % 3 + 2,), n),
                n + 1,
            ],
        )

    check(fn, sample(8), dynamic=({0: AUTO},), also=[(sample(9),), (sample(13),)])


def test_numbers_made_from_data():
    def fn(x, position, scale):
        start = position.item()
        torch._check(start >= 0)
        torch._check(start <= 4)
        x.narrow(0, start, 2).add_(1)
        return x[start] * scale.item(), torch.full((2,), start + 1)

    model = check(
        fn, sample(6, 3), torch.tensor(1), sample(1), also=[(sample(6, 3), torch.tensor(4), sample(1))]
    )
    with pytest.raises((RuntimeError, IndexError)):
        model(sample(6, 3), torch.tensor(5), sample(1))


def test_derived_dimensions_and_integer_inputs():
    def inputs(k, count):
        return sample(2 * k + 1), sample(3 * k), count

    k = Dim("k", min=1, max=8)
    dynamic = {0: 2 * k + 1}, {0: 3 * k}, Dim.DYNAMIC
    model = check(
        lambda x, y, n: (x[1::2].repeat(3) + y, x.repeat(n)),
        *inputs(3, 4),
        dynamic=dynamic,
        also=[inputs(8, 2)],
    )
    with pytest.raises(ValueError):
        model(*inputs(9, 4))


def test_sizes_below_two_run():
    check(
        lambda x: x[1:].sum(0) + x.cumsum(0),
        sample(4, 3),
        dynamic=({0: Dim.DYNAMIC},),
        also=[(sample(1, 3),)],
    )
    check(
        lambda x, y: torch.cat([x, y]),
        sample(4),
        sample(2),
        dynamic=({0: Dim("n")}, None),
        also=[(sample(0), sample(2))],
    )


def first_column():
    return torch.zeros(2, 1, dtype=torch.int64)


NEED_TWO_ROWS = {
    "slice": lambda x: x[:2] * 1,
    "slice_copy": lambda x: torch.slice_copy(x, 0, 0, 2),
    "slice_scatter": lambda x: x.slice_scatter(torch.ones(2, 2), end=2),
    "select": lambda x: x[1] * 1,
    "select_copy": lambda x: torch.select_copy(x, 0, 1),
    "diagonal_scatter": lambda x: x.diagonal_scatter(torch.ones(2)),
    "topk": lambda x: x.topk(2, 0).values,
    "unfold": lambda x: x.unfold(0, 2, 1),
    "avg_pool1d": lambda x: torch.avg_pool1d(x.T, 2),
    "conv1d": lambda x: torch.conv1d(x.T[None], torch.ones(3, 2, 2)),
    "max_pool1d_with_indices": lambda x: torch.max_pool1d_with_indices(x.T, 2),
    "pad": lambda x: nn.functional.pad(x.T, (2, 0), "circular"),
    "kthvalue": lambda x: x.kthvalue(2, 0).values,
    "multinomial": lambda x: x.T.exp().multinomial(2) * 0,
    "gather": lambda x: x.gather(1, first_column()),
    "scatter_": lambda x: x.clone().scatter_(1, first_column(), 1),
    "scatter_add": lambda x: torch.zeros(2, 2).scatter_add(1, first_column(), x),
}


@pytest.mark.parametrize("name", NEED_TWO_ROWS)
def test_a_size_below_two_is_refused_where_the_trace_relied_on_two(name):
    model = check(NEED_TWO_ROWS[name], sample(4, 2), dynamic=({0: Dim.DYNAMIC},))
    with pytest.raises(ValueError, match=f"aten.{name}.*as many elements as it did at export"):
        model(sample(1, 2))


def test_one_element_is_enough_for_a_window_or_a_margin_that_fits():
    def fn(x):
        return torch.avg_pool1d(x.T, 2, padding=1), nn.functional.pad(x.T, (1, 1), "circular")

    x = sample(1, 2)
    assert_close(check(fn, sample(4, 2), dynamic=({0: Dim.DYNAMIC},))(x), fn(x))


Pair = collections.namedtuple("Pair", "left right")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


class Nested(nn.Module):
    def forward(self, items, *rest, flag, z):
        x, y = items["a"][1].right, rest[1]
        if x.shape[0] % 3 == 0 and y.shape[0] > z.shape[0] and flag:
            return {"sum": x.sum() + y.sum() + z.sum(), "parts": (x * rest[0], None, 3)}
        return None


@both_tracers
def test_guards_on_nested_arguments(strict):
    def call(fn, *sizes):
        torch.manual_seed(0)
        x, y, z = map(sample, sizes)
        return fn({"a": [torch.ones(1), Pair(None, x)]}, 2, y, flag=True, z=z)

    def trace(*args, **kwargs):
        free = {0: AUTO}
        shapes = {"items": {"a": [None, Pair(None, free)]}, "rest": (None, free), "flag": None, "z": free}
        return torch.export.export(Nested(), args, kwargs, dynamic_shapes=shapes, strict=strict)

    model = load(call(trace, 6, 5, 4))
    assert_close(call(model, 9, 8, 2), call(Nested(), 9, 8, 2))
    for sizes, condition in [((7, 5, 4), "% 3"), ((6, 4, 4), "size")]:
        with pytest.raises(ValueError, match=condition):
            call(model, *sizes)


class Weights(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(7, 4), nn.Linear(4, 7)
        self.head.weight = self.embedding.weight
        whole = torch.randn(6, 8)
        self.turned, self.part = nn.Parameter(whole.T), nn.Parameter(whole[2:, 1:5])
        self.register_buffer("repeated", torch.arange(4.0).expand(3, 4), persistent=False)
        self.register_buffer("nothing", torch.empty(0, 4))
        self.plain = torch.randn(4)

    def forward(self, tokens):
        x = self.embedding(tokens) @ self.part + self.repeated + self.plain * torch.tensor(2.0)
        return self.head(torch.cat([x, self.nothing])), self.turned


@both_tracers
def test_weights_are_views_of_payloads(strict):
    check(Weights(), torch.tensor([1, 6, 0]), strict=strict)


def test_example_inputs_with_any_layout():
    x = sample(2, 3, 4, 6)
    model = check(lambda x, y: (x * 2, y.reshape(-1)), x.to(memory_format=torch.channels_last), x[1:, :, ::2])
    assert model(x, x[:1, :, :2])[0].is_contiguous(memory_format=torch.channels_last)


class Regions(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Linear(16, 16), nn.LayerNorm(16)

    def forward(self, x):
        with torch.no_grad():
            y = x.sin()
            x.mul_(2)
        with torch.autocast("cpu", torch.bfloat16):
            narrow = self.layer(x) @ y.T
            with torch.autocast("cpu", enabled=False):
                wide = self.layer(x)
            return narrow, wide, self.norm(self.layer(y) + x)


@both_dialects
def test_autocast_rounds_as_eager_does(decompose):
    check(Regions(), sample(5, 16), decompose=decompose, tolerance=1e-5)


@pytest.mark.skipif(torch.__version__ < "2.12", reason="PyTorch cannot export quantile")
def test_autocast_converts_the_operands_of_rarer_operators():
    def fn(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            narrow = x @ w
            return (
                torch.addbmm(w, narrow[None], w[None]),
                torch.conv_tbc(narrow[None], w[None], w[0]),
                torch.linalg.multi_dot([x, w, w]),
                torch.matrix_power(w, 3),
                narrow.quantile(0.3),
                narrow.nanquantile(0.3),
            )

    check(fn, sample(4, 4), sample(4, 4))


@both_dialects
def test_only_the_branch_taken_can_fail(decompose):
    def fn(x, i):
        def inside(x, i):
            return torch.cond(i.sum() > 0, lambda: x[i] * x.shape[0], lambda: (12 // (i + 1)).float())

        by_size = torch.cond(x.shape[0] > 4, torch.sin, torch.cos, (x,))
        return torch.cond(x.sum() > 0, inside, lambda x, i: -i.float(), (x, i)), by_size

    x, i = sample(5).abs(), torch.tensor
    others = [(x[:3], i([2, -1])), (-x, i([9, 9])), (x, i([-9, 0]))]
    model = check(fn, x, i([1, 3]), dynamic=({0: AUTO}, None), also=others, decompose=decompose)
    with pytest.raises((IndexError, RuntimeError), match="out of range"):
        model(x, i([9, 0]))
    assert_same_call(model, fn, x, i([0, 4]))

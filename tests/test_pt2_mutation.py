"""In-place operators, aliasing and state in exported programs."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from exported import AUTO, assert_same_call, both_dialects, both_tracers, check, export, load
from operators import sample

pytestmark = pytest.mark.cpu_only

VIEWS = [
    lambda x: x[1],
    lambda x: x[:, 1::2, -2:],
    lambda x: x.transpose(0, 2),
    lambda x: x.permute(2, 0, 1).flatten(1),
    lambda x: x.view(-1)[3:11].view(2, 4).T,
    lambda x: x.chunk(2, 2)[1].unsqueeze(0),
    lambda x: x.diagonal(1, 1, 2),
    lambda x: x.as_strided((2, 2), (7, 2), 1),
    lambda x: x.detach().to(torch.float32).contiguous().reshape(-1),
    lambda x: F.dropout(x, 0.5, training=False),
    lambda x: torch.broadcast_tensors(x[0, 0] + 1, x[1])[1],
    lambda x: torch.einsum("ijk->kij", x),
    lambda x: torch.einsum("...ii->...i", x[..., :4]),
    lambda x: torch.cartesian_prod(x[1, 2]),
    # These are copies.
    lambda x: torch.einsum("ijk->kj", x[:1]),
    lambda x: x.mT.reshape(-1),
    lambda x: x.mT.contiguous(),
    lambda x: x.to(torch.float32, copy=True),
    lambda x: x.double(),
]


def test_a_write_shows_in_every_view_and_no_copy():
    def fn(x):
        results = []
        for view in VIEWS:
            base = x + 1
            other, before = base[1, :, 1:], base.clone()
            written = view(base).mul_(3).add_(1)
            results.append([base, other * 2, before, written])
        base = x + 1
        views = [view(base) for view in VIEWS]
        base.neg_()
        return results, views

    check(fn, sample(2, 4, 6))


@both_dialects
def test_inputs_are_written(decompose):
    def fn(x, y, cache, position):
        old = x.clone()
        x[1:, 0] = x[:-1, 1] * 2
        x.T.relu_()
        y.copy_(old)
        cache[1].index_copy_(0, position, x[:1])
        return x, x[0], cache.sum(1)

    def inputs(rows):
        return sample(rows, 3), sample(rows, 3), sample(2, 5, 3), torch.tensor([rows % 5])

    check(fn, *inputs(4), dynamic=({0: AUTO}, {0: AUTO}, None, None), also=[inputs(7)], decompose=decompose)


def test_in_place_operators():
    def fn(x, n, wide):
        mask, narrow = x > 0, x.bfloat16()
        mask |= n > 50
        y = x.clone()
        y[mask] = 2
        y[:, torch.tensor([0, 2])] += 1
        return (
            [y, x.clone().pow_(2), x.abs().pow_(x), x.clone().clamp_(-1, 1), x.clone().masked_fill_(mask, 7)],
            [
                x.clone().fill_diagonal_(9),
                x.clone().tril_(),
                x.clone().zero_(),
                x.clone().t_(),
                x.clone().unsqueeze_(0),
            ],
            [
                n.clone().logical_and_(n - 1),
                n.clone().logical_not_(),
                n.clone().floor_divide_(7),
                n.clone().gt_(x),
            ],
            [
                narrow.clone().add_(wide),
                narrow.clone().mul_(wide),
                x.clone().view(torch.int32).bitwise_and_(-65536),
            ],
        )

    check(fn, sample(9, 9), sample(9, 9, dtype=torch.int64), sample(9, 9), tolerance=1e-6)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("recent", torch.zeros(4, 3), persistent=False)
        self.register_buffer("calls", torch.tensor(0))
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        previous = self.total.clone()
        self.total += self.norm(x)[0]
        self.recent.index_copy_(0, self.calls[None] % 4, x[:1])
        self.calls.add_(1)
        return previous, self.total * 1, self.recent.sum(0), self.norm.running_var * 1


@pytest.mark.parametrize("decompose", [False, True], ids=["training", "aten"])
@both_tracers
def test_buffers_keep_state(decompose, strict):
    x, *others = ((sample(5, 3),) for _ in range(6))
    check(Counter(), *x, also=others, decompose=decompose, strict=strict)


class Overlapping(nn.Module):
    def __init__(self):
        super().__init__()
        whole = torch.arange(12.0).view(3, 4)
        self.register_buffer("whole", whole)
        self.register_buffer("column", whole.T[1])

    def forward(self, x):
        self.column += x
        return self.whole * 1


def test_buffers_that_overlap_share_their_state():
    module = Overlapping()
    model = load(export(module, sample(3)))
    for _ in range(3):
        assert_same_call(model, module, sample(3))


def test_training_dropout_draws_anew():
    x = torch.ones(4000)
    model = load(export(lambda x: F.dropout(x, 0.25), x))
    first, second = model(x), model(x)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert 0.2 < (first == 0).float().mean() < 0.3
    assert not torch.equal(first, second)

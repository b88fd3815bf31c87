"""A loaded package's state, and its weights: left out, replaced, borrowed, or views of one storage."""

import copy
import io

import pytest
import torch
from torch import nn

import braze
from packages import export, export_mlp, mlp, packaged
from stored_packages import pattern
from support import assert_close


@pytest.fixture(scope="module")
def eager():
    return mlp()


@pytest.fixture(scope="module")
def content(eager):
    return braze.package(export_mlp(eager), io.BytesIO()).getvalue()


@pytest.fixture
def model(content):
    return braze.load(content)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.register_buffer("calls", torch.zeros(()), persistent=False)

    def forward(self, x):
        self.total += x
        self.calls += 1
        return self.total / self.calls


def test_buffers_keep_state_and_a_deep_copy_has_its_own():
    buffer = braze.package(export(Counter(), torch.ones(2)), io.BytesIO())
    model = braze.load(buffer)
    model(torch.tensor([2.0, 4.0]))
    twin = copy.deepcopy(model)
    assert model(torch.zeros(2)).tolist() == [1, 2]
    del model
    assert twin(torch.tensor([4.0, 4.0])).tolist() == [3, 4]
    assert braze.load(buffer)(torch.ones(2)).tolist() == [1, 1]


@pytest.mark.cpu_only
def test_weights_left_out_and_supplied(eager):
    with torch.device("meta"):
        program = export_mlp(mlp())
    with pytest.raises(ValueError, match=r"0\.weight.*meta"):
        packaged(program)
    model, x = packaged(program, weights=False), torch.randn(4, 6)
    assert model.weight_names == list(eager.state_dict())
    with pytest.raises(ValueError, match=r"0\.weight"):
        model(x)
    model.load_weights({name: value.cpu().numpy() for name, value in eager.state_dict().items()})
    assert_close(model(x), eager(x))


def test_weights_replaced_whole_or_in_part_are_copied(model, eager):
    other, twin, x = mlp(), copy.deepcopy(model), torch.randn(4, 6)
    model.load_weights(other.state_dict())
    other[2].weight.data = torch.randn(20, 3).t()
    model.load_weights({"2.weight": other[2].weight}, strict=False)
    expected = other(x)
    other[2].weight.data *= 3.7
    assert_close([model(x), twin(x)], [expected, eager(x)])


def test_borrowed_weights_show_the_owners_edits(model):
    owner, x = mlp(), torch.randn(4, 6)
    model.load_weights(owner.state_dict(), borrow=True)
    before, twin = model(x), copy.deepcopy(model)
    owner[0].weight.data *= 3.7
    expected = owner(x)
    del owner
    litter = [torch.zeros(20, 6) for _ in range(100)]
    assert_close([model(x), twin(x)], [expected, before])
    del litter


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda: {"2.bias": torch.zeros(4)}, r"2\.bias.*4.*3"),
        (lambda: {"2.bias": torch.zeros(3).double()}, r"2\.bias.*float64.*float32"),
        (lambda: {"2.bias": [0.0, 0.0, 0.0]}, r"2\.bias.*list"),
        (lambda: {"3.bias": torch.zeros(3)}, r"3\.bias"),
        (dict, r"2\.bias"),
    ],
)
def test_a_wrong_weight_is_refused_before_any_is_replaced(model, eager, changes, message):
    weights = {name: value for name, value in mlp().state_dict().items() if name != "2.bias"}
    with pytest.raises(ValueError, match=message):
        model.load_weights(weights | changes())
    assert_close(model(x := torch.randn(4, 6)), eager(x))


@pytest.mark.parametrize("borrow", [False, True])
def test_weights_that_cannot_be_folded_replace_none(borrow):
    class Lookup(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.bias = nn.Parameter(torch.randn(4, 2)), nn.Parameter(torch.randn(2))
            self.register_buffer("rows", torch.tensor([0, 3]))

        def forward(self, x):
            return x @ self.table[self.rows] + self.bias

    eager, x = Lookup().requires_grad_(False), torch.randn(3, 2)
    model = packaged(export(eager, x))
    model.load_weights({"bias": eager.bias.add_(1)}, strict=False, borrow=borrow)
    with pytest.raises(IndexError):
        model.load_weights({"rows": torch.tensor([0, 4]), "bias": torch.zeros(2)}, strict=False)
    assert_close(model(x), eager(x))


def test_weights_of_a_tensor_subclass():
    from torch.testing._internal.two_tensor import TwoTensor

    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(TwoTensor(torch.randn(3), torch.randn(3)), requires_grad=False)

        def forward(self, x):
            return (self.weight * x).get_elem_a()

    eager, x = Pair(), torch.randn(3)
    model, other = packaged(export(eager, x)), Pair()
    assert_close(model(x), eager(x))
    model.load_weights(other.state_dict())
    assert_close(model(x), other(x))


class Views(nn.Module):
    def __init__(self):
        super().__init__()
        whole = pattern(7, 4, step=5)
        self.top, self.turned = nn.Parameter(whole[1:4]), nn.Parameter(whole[3:].T)
        self.register_buffer("log", torch.zeros(4))
        self.register_buffer("tail", self.log[2:])

    def forward(self, x):
        self.tail.add_(1)
        return (x @ self.turned + self.log) @ self.top.T


# From a GPU, PyTorch saves only the first of such views.
@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:No complete tensor")
def test_views_of_one_storage_change_together():
    eager, x = Views().requires_grad_(False), torch.randn(2, 4)
    model = packaged(export(Views(), x))
    for name in None, "top", "turned", "log":
        update = {name: torch.randn(getattr(eager, name).shape)} if name else {}
        eager.load_state_dict(update, strict=False)
        model.load_weights(update, strict=False)
        torch.testing.assert_close(model(x), eager(x))
    with pytest.raises(ValueError, match='"tail" cannot be borrowed'):
        model.load_weights({"tail": torch.zeros(2)}, strict=False, borrow=True)

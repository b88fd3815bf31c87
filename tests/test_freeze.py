"""Live weights, and frozen ones."""

import gc
import weakref

import pytest
import torch
from torch import nn

from braze._frozen import PreparedCache
from support import assert_same, compile_whole

pytestmark = pytest.mark.usefixtures("no_gradients")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(32, 48)
        self.scale = nn.Parameter(torch.randn(48))
        self.shift = nn.Buffer(torch.randn(48))

    def forward(self, x):
        return self.linear(x) * self.scale.exp() + self.shift


@pytest.fixture
def preparations(monkeypatch):
    """For each call that brought unfamiliar tensors, whether their weights had to be packed."""
    log, find = [], PreparedCache.find

    def spy(cache, inputs):
        prepared = find(cache, inputs)
        log.append(prepared is None)
        return prepared

    monkeypatch.setattr(PreparedCache, "find", spy)
    return log


def call(model, x):
    return model(x)


def assert_current(compiled, model):
    assert_same(lambda x: compiled(model, x), model, torch.randn(5, 32))


def test_weights_are_live_without_freeze():
    compiled, model = compile_whole(call), Model()
    assert_current(compiled, model)
    for parameter in model.parameters():
        parameter.data += 1
    assert_current(compiled, model)


def test_buffers_stay_live_under_freeze(preparations):
    compiled, model = compile_whole(call, freeze=True), Model()
    assert_current(compiled, model)
    model.shift.data += 1
    assert_current(compiled, model)
    assert preparations == [True]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.linear.weight.mul_(2),
        lambda model: model.load_state_dict(Model().state_dict()),
        lambda model: setattr(model.scale, "data", torch.randn(48)),
        lambda model: setattr(model, "scale", nn.Parameter(torch.randn(48))),
    ],
    ids=["in_place", "load_state_dict", "new_data", "new_parameter"],
)
def test_visible_change_packs_again(change, preparations, graphs):
    compiled, model = compile_whole(call, freeze=True), Model()
    assert_current(compiled, model)
    change(model)
    assert_current(compiled, model)
    assert_current(compiled, model)
    assert preparations == [True, True]
    assert len(graphs()) == 1


def test_new_object_for_the_same_weights_packs_nothing(preparations):
    compiled, model = compile_whole(call, freeze=True), Model()
    assert_current(compiled, model)
    model.scale = nn.Parameter(model.scale.detach())
    assert_current(compiled, model)
    assert preparations == [True, False]


def test_two_instances_share_a_graph_but_not_their_weights(preparations, graphs):
    compiled, models = compile_whole(call, freeze=True), [Model(), Model()]
    for model in models * 3:
        assert_current(compiled, model)
    assert preparations == [True, True]
    assert len(graphs()) == 1


def test_packed_weights_die_with_their_model():
    def entries():
        gc.collect()
        return sum(len(cache.by_stamp) for cache in gc.get_objects() if type(cache) is PreparedCache)

    compiled, first = compile_whole(call, freeze=True), Model()
    assert_current(compiled, first)
    before = entries()
    # Each of these is likely to get the addresses of the one before.
    for _ in range(20):
        assert_current(compiled, Model())
    assert entries() == before


def test_no_weak_reference_to_a_parameter_is_kept():
    compiled, first, second = compile_whole(call, freeze=True), Model(), Model()
    assert_current(compiled, first)
    assert_current(compiled, second)
    assert not any(map(weakref.getweakrefs, second.parameters()))


def test_parameter_that_the_graph_writes_to_stays_live():
    def step(model, x):
        model.scale.add_(1)
        return model(x)

    compiled, model, twin, x = compile_whole(step, freeze=True), Model(), Model(), torch.randn(5, 32)
    twin.load_state_dict(model.state_dict())
    for _ in range(2):
        assert_same(lambda x: compiled(model, x), lambda x: step(twin, x), x)


def test_training_graphs_freeze_nothing():
    compiled, model = compile_whole(call, freeze=True), Model()
    with torch.enable_grad():
        assert_current(compiled, model)
        model.scale.data += 1
        assert_current(compiled, model)

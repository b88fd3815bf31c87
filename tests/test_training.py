"""Backward graphs."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from support import assert_close, check, compile_whole, default_device


def perceptron():
    return nn.Sequential(nn.Linear(12, 20), nn.LayerNorm(20), nn.GELU(), nn.Linear(20, 5))


def test_gradients(reference):
    check(perceptron(), torch.randn(7, 12, requires_grad=True), reference=reference)


def test_a_backward_graph_is_a_hit_only_the_second_time(graphs):
    """A GPU's is compiled early, by way of the cache."""
    for _ in range(2):
        torch.compiler.reset()
        check(lambda x: x.sin() * 1.0625, torch.randn(3, 19, requires_grad=True))
    assert [graph.cache_hit for graph in graphs()] == [False, False, True, True]
    if default_device().type == "cuda":
        assert "wait" in graphs()[1].phase_seconds and "c_compiler" not in graphs()[1].phase_seconds


def test_optimizer_steps_show_in_the_next_call():
    model, x, labels = perceptron(), torch.randn(7, 12), torch.randint(5, (7,))
    twin = copy.deepcopy(model)
    for fn in (compile_whole(model), twin):
        optimizer = torch.optim.Adam(fn.parameters(), lr=0.01, fused=True)
        for _ in range(3):
            optimizer.zero_grad()
            F.cross_entropy(fn(x), labels).backward()
            optimizer.step()
    assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize(
    "gradient",
    [
        lambda: torch.randn(4, 3).t(),
        lambda: torch.randn(4).expand(3, 4),
        lambda: torch._neg_view(torch.randn(3, 4)),
    ],
    ids=["transposed", "expanded", "negated"],
)
def test_incoming_gradient_in_any_layout(gradient, reference):
    x, seed = torch.randn(3, 4, requires_grad=True), gradient()
    y = compile_whole(lambda x: x.sin(), reference=reference)(x)
    assert_close(torch.autograd.grad(y, x, seed)[0], x.cos() * seed)


def test_saved_tensors_in_another_layout(reference):
    x = torch.randn(3, 4, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.t().contiguous(), lambda t: t.t()):
        y = compile_whole(lambda x: x.sin(), reference=reference)(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], x.cos())


def test_backward_twice_over_one_forward(reference):
    model, x = perceptron(), torch.randn(7, 12, requires_grad=True)
    loss = compile_whole(model, reference=reference)(x).square().sum()
    expected = torch.autograd.grad(model(x).square().sum(), x)
    for _ in range(2):
        assert_close(torch.autograd.grad(loss, x, retain_graph=True), expected)


def test_writing_to_a_saved_weight_is_noticed(reference):
    model = nn.Linear(4, 4)
    loss = compile_whole(model, reference=reference)(torch.randn(2, 4, requires_grad=True)).sum()
    with torch.no_grad():
        model.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_activation_checkpointing(reference):
    model = perceptron()
    check(
        lambda x: checkpoint(model, x, use_reentrant=False),
        torch.randn(7, 12, requires_grad=True),
        reference=reference,
    )


def test_compiled_autograd(graphs):
    model, x = perceptron(), torch.randn(7, 12, requires_grad=True)
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda x: model(x).sum().backward(), backend="braze")(x)
    assert_close(x.grad, torch.autograd.grad(model(x).sum(), x)[0])
    assert len(graphs()) > 1


@pytest.mark.parametrize(
    "fn", [lambda x: (x * x).sin().sum(), lambda x: (x * 2).exp().sum()], ids=["input", "hidden"]
)
def test_double_backward_is_refused(fn):
    x = torch.randn(5, requires_grad=True)
    loss = compile_whole(fn)(x)
    with pytest.raises(RuntimeError, match="double backward"):
        (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
        (loss + gradient.square().sum()).backward()


def test_graph_is_retained_after_a_step_that_freed_it():
    model, x = perceptron(), torch.randn(7, 12)
    compiled = compile_whole(model)
    compiled(x).sum().backward()
    once, loss = model[0].weight.grad.clone(), compiled(x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert_close(model[0].weight.grad, 3 * once)


def test_autocast_and_a_custom_function():
    class Clipped(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.round()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * (ctx.saved_tensors[0].abs() < 1)

    def fn(x, w):
        with torch.autocast(x.device.type, torch.bfloat16):
            return F.linear(Clipped.apply(x), w).relu()

    check(fn, *(torch.randn(n, 16, requires_grad=True) for n in (7, 5)), tolerance=2e-2)


def test_batch_norm_trains_at_any_size(module_floats):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
    twin, compiled = copy.deepcopy(model), compile_whole(model, dynamic=True)
    for shape in [(2, 3, 9, 10), (4, 3, 12, 7)]:
        x = torch.randn(shape)
        for fn in (compiled, twin):
            fn(x).square().mean().backward()
    assert_close(model.state_dict(), twin.state_dict())
    assert_close([x.grad for x in model.parameters()], [x.grad for x in twin.parameters()])

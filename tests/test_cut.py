"""What a forward pass keeps for its backward pass."""

import functools
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

from support import assert_close, check, compile_whole, kept_bytes

ROWS, WIDTH = 32, 64
TENSOR = ROWS * WIDTH * 4


def rows():
    return torch.randn(ROWS, WIDTH, requires_grad=True)


def block():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh())


def test_a_chain_of_maps_keeps_one_tensor():
    assert check(lambda x: x.sin().cos().exp().tanh(), rows()).saved_bytes == TENSOR


def test_relu_keeps_a_byte_an_element():
    assert check(lambda x: x.relu() * 2, rows()).saved_bytes == TENSOR // 4


def test_layer_norm_keeps_no_statistics():
    assert check(nn.LayerNorm(WIDTH), rows()).saved_bytes == TENSOR


def test_average_pooling_keeps_nothing():
    x = torch.randn(2, 3, 8, 8, requires_grad=True)
    assert check(lambda x: F.avg_pool2d(x * 2, 2), x, dynamic=True).saved_bytes == 0


def test_equal_tensors_are_kept_once():
    a, b = nn.Linear(WIDTH, 8).bfloat16(), nn.Linear(WIDTH, 8).bfloat16()
    metrics = check(lambda x: (a(x.bfloat16()), b(x.bfloat16())), rows())
    assert metrics.saved_bytes == TENSOR // 2


class Images(nn.Module):
    def __init__(self, rank):
        super().__init__()
        convolution = getattr(nn, f"Conv{rank}d")
        self.first, self.second = convolution(3, 8, 3), convolution(8, 6, 1)

    def forward(self, x):
        return self.second(self.first(x).sin()).tanh()


@pytest.mark.parametrize(("rank", "dynamic"), [(1, False), (2, False), (2, True), (3, False)])
def test_a_convolutions_result_is_kept_channels_last(rank, dynamic):
    model, x = Images(rank), torch.randn(2, 3, *(7, 9, 6)[:rank], requires_grad=True)
    check(model, x, dynamic=dynamic)
    shapes, pixels = set(), (5, 7, 4)[:rank]
    with torch.autograd.graph.saved_tensors_hooks(lambda kept: shapes.add(kept.shape), lambda kept: kept):
        compile_whole(model, dynamic=dynamic)(x)
    assert {x.shape, (2, *pixels, 8)} <= shapes
    assert (2, 8, *pixels) not in shapes


def test_an_input_that_is_overwritten_is_not_kept():
    def fn(x, state):
        y = x * state.exp()
        state.add_(1)
        return y

    check(fn, rows(), torch.randn(ROWS, WIDTH))


def test_sizes_that_depend_on_data():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(lambda x: x[x[:, 0] > 0].sin().sum(0), rows(), fallback=True)


def test_the_metrics_count_what_autograd_holds(graphs):
    model = block()
    compiled = compile_whole(model)
    assert kept_bytes(lambda: compiled(rows()), model) == graphs()[0].saved_bytes == 3 * TENSOR


def test_checkpoints_keep_only_what_enters_them():
    first, second = block(), block()
    regions = functools.partial(checkpoint, use_reentrant=False)
    assert check(lambda x: regions(second, regions(first, x)), rows()).saved_bytes == 2 * TENSOR


def test_selective_checkpoint():
    def policy(_context, operator, *_args, **_kwargs):
        is_product = operator is torch.ops.aten.addmm.default
        return CheckpointPolicy.MUST_SAVE if is_product else CheckpointPolicy.PREFER_RECOMPUTE

    model, contexts = block(), functools.partial(create_selective_checkpoint_contexts, policy)
    metrics = check(lambda x: checkpoint(model, x, use_reentrant=False, context_fn=contexts), rows())
    assert metrics.saved_bytes == 3 * TENSOR


@pytest.mark.parametrize("fallback", [False, True])
def test_checkpointed_dropout_draws_the_same_mask_again(fallback, graphs):
    def fn(x):
        return checkpoint(lambda x: F.dropout(F.dropout(x.exp(), 0.3), 0.5), x, use_reentrant=False)

    x = rows()
    y = compile_whole(fn, fallback=fallback)(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    assert graphs()[0].saved_bytes <= TENSOR + 32
    assert all(graph.kernels for graph in graphs())


@pytest.mark.cpu_only
def test_dropout_draws_eagers_numbers_step_after_step():
    model = nn.Sequential(block(), nn.Dropout(0.3), block(), nn.Dropout(0.3))
    x, results = rows(), []
    for fn in (model, compile_whole(model, fallback=True)):
        torch.manual_seed(1)
        results.append([torch.autograd.grad(fn(x).sum(), x) for _ in range(3)])
    assert_close(*results)


def test_backward_frees_what_was_saved_as_it_goes():
    saved, alive = [], []

    @torch.library.custom_op("braze_tests::count_saved", mutates_args=())
    def count_saved(gradient: torch.Tensor) -> torch.Tensor:
        alive.append(sum(reference() is not None for reference in saved))
        return gradient.clone()

    count_saved.register_fake(torch.empty_like)

    class Probe(torch.autograd.Function):
        forward = staticmethod(lambda _ctx, x: x.clone())
        backward = staticmethod(lambda _ctx, gradient: count_saved(gradient))

    def remember(tensor):
        if len(tensor) == 1 << 17:
            saved.append(weakref.ref(tensor.untyped_storage()))
        return tensor.detach()

    model = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(8, 8), nn.Tanh())))
    compiled = compile_whole(lambda x: model(Probe.apply(x)).sum(), fallback=True)
    with torch.autograd.graph.saved_tensors_hooks(remember, lambda tensor: tensor):
        loss = compiled(torch.randn(1 << 17, 8, requires_grad=True))
    loss.backward()
    assert len(saved) >= 6
    assert alive[0] <= 2

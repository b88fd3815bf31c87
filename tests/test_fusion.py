"""What the schedule decides: how many kernels, how much scratch memory, and what is written in place."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import check, default_device

pytestmark = pytest.mark.usefixtures("no_gradients")


def norm_gate(x, residual, weight):
    hidden = F.rms_norm(x + residual, weight.shape, weight)
    return (F.silu(hidden) * residual).softmax(-1)


def diamond(x):
    a, b = x.sin(), x.cos()
    return a * b + a - b


def block(x, w1, b1, w2):
    return F.linear(F.gelu(F.linear(x, w1, b1)), w2) + x


def heads(q, k, v):
    q, k, v = (x.unflatten(-1, (4, -1)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)


def grouped_heads(q, k):
    k = k[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)
    return F.scaled_dot_product_attention(q, k, k)


# name: (function, shapes of its arguments, kernels). A GPU's matmuls are library calls, which fuse with less.
CASES = {
    "norm_gate": (norm_gate, [(5, 70), (5, 70), (70,)], 1),
    "shared_subterms": (diamond, [(7, 33)], 1),
    "chain_of_views": (lambda x: x.t().reshape(3, -1).flip(0)[1:].exp(), [(6, 20)], 1),
    "siblings": (lambda x: (x.sin(), x.cos(), x + 1), [(7, 33)], 1),
    "sibling_reductions": (lambda x: (x.sum(1), x.amax(1), x.var(1), x.argmin(1)), [(7, 33)], 1),
    "residual_and_norm": (lambda x, y: (x + y, F.layer_norm(x + y, (33,))), [(3, 7, 33)] * 2, 1),
    "softmax_down_columns": (lambda x: (x * 2).softmax(0), [(9, 40)], 1),
    "group_norm": (lambda x: F.silu(F.group_norm(x, 2)), [(2, 6, 5, 7)], 1),
    "matmul_epilogues": (block, [(2, 9, 24), (48, 24), (48,), (24, 48)], 2),
    "matmul_prologue": (lambda x, s, w: (x * s).relu() @ w, [(9, 24), (24,), (24, 20)], 1),
    "gated_matmuls": (lambda x, a, b: F.silu(x @ a) * (x @ b), [(9, 24), (24, 20), (24, 20)], 2),
    "attention_needs_no_copy": (heads, [(2, 9, 32)] * 3, 1),
    "repeated_heads_are_not_copied": (grouped_heads, [(2, 4, 9, 8), (2, 2, 9, 8)], 1),
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.cpu_only] * ("matmul" in name)) for name in CASES]
)
def test_kernel_count(name, dynamic):
    fn, shapes, kernels = CASES[name]
    assert check(fn, *map(torch.randn, shapes), dynamic=dynamic).kernels == kernels


def test_fused_values_need_no_memory():
    assert check(norm_gate, torch.randn(64, 512), torch.randn(64, 512), torch.randn(512)).scratch_bytes == 0


@pytest.mark.cpu_only
def test_frozen_convolutions_are_one_kernel_each():
    layers = [nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()]
    layers += [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(16, 16, 3, 2, groups=16), nn.ReLU6()]
    layers += [nn.Conv2d(16, 8, 1), nn.BatchNorm2d(8)]
    image = torch.randn(2, 8, 10, 10).contiguous(memory_format=torch.channels_last)
    assert check(nn.Sequential(*layers).eval(), image, freeze=True).kernels == 3


def test_constants_are_computed_once():
    def fn(x):
        return x @ torch.arange(600.0).view(20, 30).sin().cumsum(1)

    assert check(fn, torch.randn(4, 20)).kernels == 1


def test_a_chain_of_layers_reuses_two_buffers():
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(12)))
    assert check(model, torch.randn(32, 64)).scratch_bytes <= 2 * 32 * 64 * 4


def test_a_cache_update_writes_only_the_new_rows():
    def fn(cache, position, rows):
        cache.index_copy_(1, position, rows)
        position.add_(1)
        return cache.sum(1)

    record = check(fn, torch.randn(4, 256, 64), torch.tensor([7]), torch.randn(4, 1, 64))
    assert (record.kernels, record.scratch_bytes) == (3, 0)


def test_an_update_waits_for_the_readers_of_the_old_value():
    def fn(x, w):
        old = x.clone()
        x.copy_(x.flip(0) + 1)
        return old @ w

    check(fn, torch.randn(20, 20), torch.randn(20, 20))


def test_a_long_chain_is_cut_into_few_kernels():
    def fn(a, b):
        for _ in range(300):
            a, b = (a + b).tanh(), a * 0.5
        return a

    assert check(fn, torch.randn(40), torch.randn(40)).kernels <= 12


@pytest.mark.parametrize("shape", [(1 << 17,), (3, 70_001), (70_001, 3), (2, 5, 20_011)])
def test_few_long_rows_are_split(shape):
    axes = [axis for axis, size in enumerate(shape) if size > 3]
    record = check(lambda x: x.sum(axes), torch.rand(shape))
    assert record.kernels == 2


def test_an_activation_with_shared_subterms_is_all_epilogue():
    def fn(x, up, down):
        hidden = x @ up
        return (hidden * (1 + (hidden + hidden**3).tanh())) @ down

    record = check(fn, torch.randn(16, 8), torch.randn(8, 256) / 3, torch.randn(256, 8) / 16)
    assert (record.kernels, record.scratch_bytes) == (2, 16 * 256 * 4)


def test_pieces_of_a_long_concatenation_share_their_code(dumped):
    check(lambda x: torch.cat([x[i, 1:].exp() for i in reversed(range(20))], 1), torch.randn(20, 600, 35))
    if default_device().type == "cpu":
        assert 1 <= dumped("kernels.c").count("call->threads;") <= 3


def test_full_windows_are_shifted_one_at_a_time():
    def fn(caches, x):
        for cache in caches:
            rolled = cache.roll(-1, 0)
            rolled[-1] = x
            x = cache.copy_(rolled).mean(0)
        return x

    caches = [torch.randn(512, 64) for _ in range(4)]
    assert check(fn, caches, torch.randn(64)).scratch_bytes < 1.5 * caches[0].nbytes


def test_independent_small_kernels_share_a_step():
    def fn(cache, counters, position, row, x):
        cache.index_copy_(1, position, row * 2)
        for counter in counters:
            counter.add_(1)
        return x.sin()

    counters = [torch.tensor(n) for n in range(3)]
    arguments = (
        torch.randn(2, 9, 16),
        counters,
        torch.tensor([4]),
        torch.randn(2, 1, 16),
        torch.randn(7, 32),
    )
    assert check(fn, *arguments).kernels == 2

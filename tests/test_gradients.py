"""The backward operators."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from operators import dtypes, static_paths
from support import assert_close, check, compile_whole, needs_gpu

aten = torch.ops.aten
# The paths of operators.every_path, of which only the first runs in `make test`.
one_quick_path = pytest.mark.parametrize(
    "path",
    [
        pytest.param({}, id="compiled"),
        pytest.param({"reference": True}, id="reference", marks=pytest.mark.slow),
        pytest.param({"dynamic": True}, id="dynamic", marks=pytest.mark.slow),
    ],
)


def leaves(*shapes, dtype=torch.float32, scale=1):
    return [(torch.randn(shape) * scale).to(dtype).requires_grad_() for shape in shapes]


@one_quick_path
def test_norms_and_softmax(path):
    def fn(x, w, b, channel, shift):
        return (
            F.layer_norm(x, x.shape[-1:], w, b),
            F.layer_norm(x * 2, x.shape[-2:]),
            F.rms_norm(x * 3, x.shape[-1:], w),
            F.group_norm(x, 2, channel, shift),
            F.batch_norm(x, None, None, channel, shift, training=True),
            F.batch_norm(x, shift.detach(), channel.detach().exp(), channel, shift),
            x.softmax(1),
            x.log_softmax(-1),
        )

    check(fn, *leaves((3, 6, 5, 19), (19,), (19,), (6,), (6,)), **path)


@one_quick_path
def test_cross_entropy(path):
    def fn(x, image, labels, weight):
        return (
            F.cross_entropy(x, labels),
            F.cross_entropy(x * 2, labels, weight, reduction="none", label_smoothing=0.1),
            F.cross_entropy(image, labels.view(2, 1, -1), weight, reduction="sum"),
            F.nll_loss(x[0], labels[0]),
        )

    labels = torch.tensor([3, 36, -100, 0, 7, 7])
    check(fn, *leaves((6, 37), (2, 37, 1, 3)), labels, torch.rand(37), **path)


def test_cross_entropy_makes_its_gradient_in_one_pass(graphs):
    check(F.cross_entropy, *leaves((64, 3000)), torch.randint(3000, (64,)))
    assert graphs()[1].kernels <= 2
    assert graphs()[1].scratch_bytes < 3000 * 4


@one_quick_path
def test_pooling(path):
    def fn(x, volume):
        return (
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x, (2, 3), 1, dilation=2, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.avg_pool2d(x, 2, 3),
            F.adaptive_avg_pool2d(x, (4, 13)),
            F.adaptive_max_pool2d(x, (3, 4)),
            F.max_pool3d(volume, 2),
            F.avg_pool3d(volume, 2, 1, divisor_override=3),
        )

    check(fn, *leaves((2, 3, 9, 11), (1, 2, 4, 5, 6)), **path)


class Each(torch.nn.ModuleList):
    def forward(self, inputs):
        return [layer(x) for layer, x in zip(self, inputs, strict=True)]


CONVOLUTIONS = {
    "plain": (F.conv2d, (2, 8, 9, 11), (16, 8, 3, 3), {"padding": 1}),
    "stem": (F.conv2d, (2, 3, 14, 13), (8, 3, 5, 5), {"padding": 2, "stride": 2}),
    "pointwise": (F.conv2d, (2, 8, 5, 6), (16, 8, 1, 1), {}),
    "shortcut": (F.conv2d, (2, 8, 6, 7), (16, 8, 1, 1), {"stride": 2}),
    "grouped": (F.conv1d, (3, 6, 17), (8, 3, 3), {"groups": 2, "dilation": 2}),
    "depthwise": (F.conv2d, (2, 8, 7, 9), (16, 1, 3, 3), {"groups": 8, "padding": 1, "stride": 2}),
    "volume": (F.conv3d, (1, 4, 5, 6, 7), (8, 4, 2, 3, 2), {"stride": (1, 2, 3)}),
    "transposed": (F.conv_transpose2d, (2, 8, 5, 6), (8, 8, 3, 3), {"stride": 2, "output_padding": 1}),
}


@one_quick_path
def test_convolutions(path):
    def fn(tensors):
        return [
            convolve(*operands, **keywords)
            for (convolve, _, _, keywords), operands in zip(CONVOLUTIONS.values(), tensors, strict=True)
        ]

    tensors = [leaves(x, w, w[:1], scale=0.5) for _, x, w, _ in CONVOLUTIONS.values()]
    tensors[0][0].requires_grad_(False)
    tensors[1][1].requires_grad_(False)
    check(fn, tensors, **path)


@pytest.mark.parametrize("dynamic", [False, True])
def test_weight_gradients_of_narrow_groups_large_images_and_wide_windows(dynamic):
    layers = [
        torch.nn.Conv2d(24, 12, (3, 2), groups=6, dilation=(1, 2)),
        torch.nn.Conv2d(5, 4, 3, padding=(1, 0)),
        torch.nn.Conv2d(20, 7, 3, padding=1),
    ]
    images = leaves((2, 24, 6, 5), (3, 5, 30, 23), (2, 20, 5, 5), scale=0.25)
    check(Each(layers), images, dynamic=dynamic)


@dtypes(torch.bfloat16, torch.float64)
def test_convolution_in_other_dtypes(dtype):
    tensors = leaves((2, 8, 5, 6), (16, 8, 3, 3), dtype=dtype, scale=0.25)
    check(lambda x, w: F.conv2d(x, w, padding=1), *tensors)


def by_definition(q, k, v, bias=0, causal=False, gains=1):
    q, k, v = (x.double().repeat_interleave(q.size(1) // x.size(1), 1) for x in (q, k, v))
    scores = q @ k.mT / math.sqrt(q.size(-1)) + bias
    if causal:
        scores = scores.where(torch.ones_like(scores, dtype=torch.bool).tril(), -math.inf)
    return (scores.softmax(-1) * gains) @ v


def assert_same_gradients(actual, expected, inputs):
    inputs = [x for x in inputs if x.requires_grad]
    seed = torch.randn_like(actual)
    limit = {torch.bfloat16: 2e-2, torch.float16: 3e-3}.get(actual.dtype, 2e-5)
    pairs = zip(
        (actual, *torch.autograd.grad(actual, inputs, seed)),
        (expected, *torch.autograd.grad(expected, inputs, seed.double())),
        strict=True,
    )
    for a, e in pairs:
        assert_close(a.double() / e.abs().max(), e.double() / e.abs().max(), limit)


def check_attention(**options):
    def fn(q, k, v, mask):
        return (
            F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            + F.scaled_dot_product_attention(q, q, q)
            + F.scaled_dot_product_attention(q[:, :2], k.detach(), v, mask).repeat(1, 2, 1, 1)
        )

    q, k, v = leaves((2, 4, 70, 24), (2, 2, 110, 24), (2, 2, 110, 24))
    mask = torch.rand(2, 1, 70, 110) < 0.7
    mask[0, :, :, 60:] = False
    check(fn, q, k, v, mask, **options)


@one_quick_path
def test_attention(path):
    check_attention(**path)


@pytest.mark.cpu_only
@pytest.mark.parametrize("target", ["portable", "x86-64-v3"])
def test_attention_with_narrower_vectors(target):
    if target != "portable" and not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("it needs AVX2")
    check_attention(target=target)


@dtypes(torch.bfloat16, torch.float16, torch.float64)
def test_attention_in_other_dtypes(dtype):
    q, k, v = leaves(*[(1, 2, 33, 16)] * 3, dtype=dtype)
    compiled = compile_whole(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True))
    assert_same_gradients(compiled(q, k, v), by_definition(q, k, v, causal=True), (q, k, v))


def dropped_attention(q, k, v, bias, causal):
    return aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, 0.3, causal)[0]


@pytest.mark.parametrize(("dtype", "causal"), [(torch.float32, False), (torch.bfloat16, True)], ids=str)
@static_paths
def test_attention_drops_the_same_weights_in_both_passes(path, dtype, causal):
    """Values that are an identity matrix show the weights."""
    compiled = compile_whole(dropped_attention, **path)
    q, k, v, bias = leaves((2, 3, 75, 16), (2, 3, 104, 16), (2, 3, 104, 104), (2, 3, 75, 104), dtype=dtype)
    identity = torch.eye(104, dtype=dtype).expand_as(v).contiguous().requires_grad_()
    torch.manual_seed(1)
    kept = compiled(q, k, identity, bias, causal) != 0
    visible = by_definition(q, k, identity, bias, causal) != 0
    assert abs(kept[visible].double().mean() - 0.7) < 0.015
    assert not torch.equal(kept, compiled(q, k, identity, bias, causal) != 0)
    assert not torch.equal(kept[0, 0], kept[0, 1])

    torch.manual_seed(1)
    expected = by_definition(q, k, v, bias, causal, kept / 0.7)
    assert_same_gradients(compiled(q, k, v, bias, causal), expected, (q, k, v, bias))


@static_paths
def test_dropout_attention_spreads_a_row_of_lowest_scores_evenly(path):
    q, bias = torch.randn(1, 1, 8, 16), torch.full((1, 1, 8, 16), -1e30)
    keys = torch.eye(16).expand(1, 1, 16, 16)
    weights = compile_whole(dropped_attention, **path)(q, keys, keys, bias, False)
    assert weights.unique().tolist() == pytest.approx([0, 1 / 16 / 0.7])


def test_attention_with_dropout_keeps_no_scores(graphs):
    """The output is linear in the values, so its product with a gradient equals theirs with their own."""
    q, k, v = leaves((2, 4, 200, 8), (2, 4, 200, 8), (2, 4, 200, 8))
    mask = torch.rand(2, 1, 1, 200) < 0.8
    output = compile_whole(lambda *x: F.scaled_dot_product_attention(*x, dropout_p=0.5))(q, k, v, mask)
    (gradient,) = torch.autograd.grad(output, v, output.detach())
    assert_close((gradient * v).sum(), output.square().sum())
    assert graphs()[0].saved_bytes < 2 * 4 * 200 * 200


@needs_gpu
@pytest.mark.parametrize("backend", [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION], ids=str)
def test_every_gpu_backend_drops_consistently(backend):
    q, k, v = (x.cuda() for x in leaves(*[(2, 4, 200, 64)] * 3, dtype=torch.float16))
    with sdpa_kernel(backend):
        output = compile_whole(lambda *x: F.scaled_dot_product_attention(*x, dropout_p=0.5))(q, k, v)
    (gradient,) = torch.autograd.grad(output, v, output.detach())
    assert_close((gradient.double() * v).sum(), output.double().square().sum(), 2e-3)


@needs_gpu
@pytest.mark.parametrize("variant", ["causal", "masked", "grouped", "constant keys"])
def test_long_attention_on_a_gpu(variant):
    length = 1000 if variant == "masked" else 1024
    shapes = [(2, 4, length, 64), *[(2, 2 if variant == "grouped" else 4, length, 64)] * 2]
    q, k, v = (x.cuda() for x in leaves(*shapes, dtype=torch.bfloat16))
    k = k.detach() if variant == "constant keys" else k
    bias = torch.randn(2, 1, length, length).to(q) if variant == "masked" else None
    keywords = {"is_causal": bias is None, "enable_gqa": variant == "grouped"}
    actual = compile_whole(lambda *x: F.scaled_dot_product_attention(*x, **keywords))(q, k, v, bias)
    assert_same_gradients(
        actual, by_definition(q, k, v, 0 if bias is None else bias, bias is None), (q, k, v)
    )


@needs_gpu
def test_unaligned_vocabulary_on_a_gpu():
    x, w = (x.cuda() for x in leaves((256, 128), (1001, 128), dtype=torch.bfloat16, scale=0.1))
    check(F.linear, x, w)

"""Matmul, convolution and attention on a GPU, generated or from a library, at their limits."""

import math

import pytest
import torch
import torch.nn.functional as F

from operators import dtypes
from support import compile_whole, needs_gpu

pytestmark = needs_gpu
floats = dtypes(torch.float16, torch.bfloat16, torch.float32, torch.float64)


def sample(dtype, *shape):
    return torch.randn(shape, dtype=dtype, device="cuda")


def assert_accurate(fn, *args, dynamic=False):
    """Against float64 on the CPU, to a few roundings of the largest element."""
    actual = compile_whole(fn, dynamic=dynamic)(*args)
    for a, e in zip(actual, fn(*[x.cpu().double() for x in args]), strict=True):
        limit = max(3 * torch.finfo(a.dtype).eps, 1e-12 if a.dtype == torch.float64 else 2e-5)
        scale = e.nan_to_num(0).abs().max().item()
        torch.testing.assert_close(a.cpu().double(), e, rtol=0, atol=limit * scale, equal_nan=True)


@floats
@pytest.mark.parametrize(("rows", "columns", "terms"), [(128, 256, 64), (131, 67, 45), (40, 24, 8192)])
def test_matmul_layouts_and_epilogues(dtype, rows, columns, terms):
    def fn(x, w, bias):
        return (
            F.linear(x, w, bias).relu(),
            F.gelu(F.linear(x[:, 1:], w[:, 1:], bias), approximate="tanh"),
            w @ x.T,
            x.T.contiguous().T @ w[1:].T.contiguous(),
        )

    assert_accurate(fn, sample(dtype, rows, terms), sample(dtype, columns, terms), sample(dtype, columns))


@dtypes(torch.float16, torch.bfloat16)
@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize(
    ("rows", "columns", "terms"), [(2051, 4099, 128), (2048, 2052, 136), (1031, 1027, 517)]
)
def test_matmuls_with_unaligned_rows(dtype, rows, columns, terms, dynamic):
    def fn(x, w, bias):
        return F.linear(x, w), F.linear(x * 2, w.flip(0), bias)

    args = sample(dtype, rows, terms), sample(dtype, columns, terms), sample(dtype, columns)
    assert_accurate(fn, *args, dynamic=dynamic)


def test_batches_with_unaligned_rows():
    def fn(a, b):
        return a @ b, a.mT @ a, b.mT @ b[0]

    args = sample(torch.bfloat16, 4, 1001, 515), sample(torch.bfloat16, 4, 515, 771)
    assert_accurate(fn, *args, dynamic=True)


@floats
def test_spelled_out_gelu(dtype):
    def fn(x, w, bias):
        x = F.linear(x / 8, w, bias)
        return [0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))]

    assert_accurate(fn, sample(dtype, 128, 64), sample(dtype, 256, 64), sample(dtype, 256))


@dtypes(torch.float16, torch.bfloat16)
@pytest.mark.parametrize(
    ("rows", "columns", "terms", "dynamic"),
    [(1024, 64, 32, False), (1031, 24, 152, False), (40_003, 120, 24, False), (1500, 200, 72, True)],
)
def test_shallow_matmuls(dtype, rows, columns, terms, dynamic):
    def fn(x, w, other):
        return (
            (F.linear(x, w, other[0]) + other).relu(),
            (x * 0.5) @ w.T.contiguous() * 3,
            x.T.contiguous().T[:, 1:-15] @ w[:, 3:-13].T * other[:, :1],
            (x.expand(2, -1, -1) @ torch.stack([w, -w]).mT).abs().transpose(1, 2).contiguous(),
        )

    x, other = sample(dtype, rows, terms), sample(dtype, rows, columns)
    x[5, -1] = math.nan
    for tensor in (x, other) if dynamic else ():
        torch._dynamo.mark_dynamic(tensor, 0)
    assert_accurate(fn, x, sample(dtype, columns, terms), other)


@dtypes(torch.float16, torch.bfloat16)
@pytest.mark.parametrize(
    ("rows", "columns", "terms", "dynamic"),
    [
        (1024, 128, 256, False),
        (1031, 24, 208, False),
        (20_003, 328, 656, False),
        (6500, 488, 80, False),
        (1500, 600, 1040, True),
    ],
)
def test_deep_matmuls_with_epilogues(dtype, rows, columns, terms, dynamic):
    def fn(x, w, other):
        wide = F.linear(x, w, other[0])
        return (
            wide,
            (F.gelu(wide) + other).relu(),
            F.linear(x * 0.5, w) * 3,
            F.linear(x.T.contiguous().T[:, 1:-15], w[:, 8:-8]) * other[:, :1],
            F.linear(x[::2], w).mul_(other[::2]),
        )

    x, other = sample(dtype, rows, terms), sample(dtype, rows, columns)
    x[5, -1] = math.nan
    for tensor in (x, other) if dynamic else ():
        torch._dynamo.mark_dynamic(tensor, 0)
    assert_accurate(fn, x, sample(dtype, columns, terms) / 8, other)


@dtypes(torch.float16, torch.bfloat16)
def test_a_square_whose_operand_is_made_for_both_sides(dtype):
    assert_accurate(lambda x: [(x.T @ x.T).relu()], sample(dtype, 1024, 1024) / 8)


@dtypes(torch.float16, torch.bfloat16)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("inputs", "outputs"), [(16, 24), (48, 72), (64, 680)])
def test_convolutions_with_epilogues(dtype, dynamic, inputs, outputs):
    def fn(x, w, scale):
        first = (F.conv2d(x, w, padding=1) * scale).relu()
        return (
            first,
            F.conv2d(first[:, 8:24], w[:, :16], stride=(2, 1), padding=(0, 3), dilation=(1, 2)).abs(),
            F.conv2d(F.pad(x, (0, 1, 0, 1)), w[:, :, :2], stride=(1, 2)).abs(),
            F.conv1d(x.flatten(2), w.flatten(2), stride=2, padding=7).relu(),
            F.conv3d(x[:, :, None].expand(-1, -1, 2, -1, -1), w[:, :, :, :, None], padding=(1, 1, 0)).relu(),
        )

    x = sample(dtype, 3, inputs, 29, 37)
    x[1, 2, 0, -1] = math.nan
    for dimension in (0, 2, 3) if dynamic else ():
        torch._dynamo.mark_dynamic(x, dimension)
    assert_accurate(fn, x, sample(dtype, outputs, inputs, 3, 3) / 8, sample(dtype, outputs, 1, 1))


@dtypes(torch.bfloat16, torch.float32)
@pytest.mark.parametrize("channels", [24, 64, 320])
def test_statistics_of_channels_last_images(dtype, channels):
    def fn(x):
        return F.batch_norm(x, None, None, training=True), F.group_norm(x, 8), *torch.var_mean(x, (0, 2, 3))

    assert_accurate(fn, sample(dtype, 5, 47, 51, channels).permute(0, 3, 1, 2) + 2)


@floats
def test_relu_after_a_matmul_keeps_nan(dtype):
    x = sample(dtype, 128, 128)
    x[3, 5] = math.nan
    assert_accurate(lambda *args: [F.linear(*args).relu()], x, sample(dtype, 128, 128), sample(dtype, 128))


@floats
def test_more_matrices_than_a_grid_has_rows(dtype):
    assert_accurate(lambda a, b: [a @ b, a.mT @ a], sample(dtype, 70_000, 5, 8), sample(dtype, 70_000, 8, 4))


@floats
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions(dtype, rank):
    plain, transposed = getattr(F, f"conv{rank}d"), getattr(F, f"conv_transpose{rank}d")

    def fn(x, w):
        return (
            plain(x, w, groups=2, padding=2, dilation=2),
            plain(F.pad(x[:, :8], (0, 1) * rank), w, stride=2),
            plain(x[:, :3], w[:, :3], padding=1),
            transposed(x, w, stride=2, padding=1, output_padding=1, groups=2),
            transposed(x, w, dilation=3, output_padding=2),
        )

    assert_accurate(fn, sample(dtype, 2, 16, *[10] * rank), sample(dtype, 16, 8, *[3] * rank))


@dtypes(torch.float16, torch.bfloat16)
@pytest.mark.parametrize("dynamic", [False, True])
def test_convolutions_of_few_channels(dtype, dynamic):
    def fn(x, w):
        return (
            F.conv2d(x, w, stride=2, padding=3),
            F.conv2d(F.pad(x, (0, 1, 0, 1)), w[:, :, :3, :3], stride=2),
            F.conv2d(
                x.contiguous(memory_format=torch.channels_last), w[..., :5], None, (1, 3), (2, 4), (1, 2)
            ),
            F.conv1d(x[:, :1, 0], w[:, :1, 0], stride=5),
            F.conv3d(x[:, None], w[:, None, :, :3], padding=1),
        )

    w = torch.nn.Parameter(sample(dtype, 64, 3, 7, 7), requires_grad=False)
    assert_accurate(fn, sample(dtype, 2, 3, 45, 38), w, dynamic=dynamic)


@dtypes(torch.float16, torch.bfloat16)
@pytest.mark.parametrize(("queries", "keys"), [(256, 256), (197, 197), (100, 520), (1, 520)])
def test_attention(dtype, queries, keys):
    def fn(q, k, v, mask):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        return (
            F.scaled_dot_product_attention(q, k, v, is_causal=queries == keys, enable_gqa=True),
            F.scaled_dot_product_attention(q[:, :2], k, v, mask),
        )

    mask = sample(dtype, 2, 1, queries, keys)
    mask[..., : keys // 2] = mask[0, 0, 0] = -math.inf
    assert_accurate(fn, sample(dtype, 2, queries, 4, 64), *sample(dtype, 2, 2, keys, 2, 64), mask)


@pytest.mark.parametrize(
    ("dtype", "queries", "keys", "depth"),
    [
        (torch.float16, 150, 77, 40),
        (torch.bfloat16, 70, 200, 128),
        (torch.float16, 131, 131, 80),
        (torch.bfloat16, 1100, 300, 64),
    ],
)
def test_tensor_core_attention(dtype, queries, keys, depth):
    def fn(q, k, v, mask):
        return (
            F.scaled_dot_product_attention(q, k, v, is_causal=True),
            F.scaled_dot_product_attention(q, k, v, mask, scale=0.2),
        )

    q, mask = sample(dtype, 3, 4, queries, depth), sample(dtype, 3, 1, 1, keys)
    mask[1, ..., 9:] = torch.finfo(dtype).min
    q[2, 1, 7, 3] = math.nan
    torch._dynamo.mark_dynamic(q, 2)
    assert_accurate(fn, q, *sample(dtype, 2, 3, 4, keys, depth), mask)


def test_attention_at_changing_lengths():
    def fn(q, k, v):
        return [F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in (q, k, v)))]

    for length in (256, 197, 333, 1000):
        assert_accurate(fn, *sample(torch.float16, 3, 2, length, 4, 64), dynamic=True)

"""A sample of each kind of GPU step: a function, and a maker of its arguments in a given dtype."""

import torch
import torch.nn.functional as F

from operators import sample


def floats(*shapes):
    return lambda dtype: [sample(*shape, dtype=dtype) for shape in shapes]


def scaled(*shapes):
    """Small enough that a sum of many products stays near one."""
    return lambda dtype: [sample(*shape, dtype=dtype) / 4 for shape in shapes]


def with_index(limit, count, *shapes):
    return lambda dtype: [torch.randint(limit, (count,)), *floats(*shapes)(dtype)]


def distinct(*shape):
    """No row has equal keys, whose order eager leaves open."""
    return lambda dtype: [torch.rand(shape).argsort(-1).to(dtype if shape[-1] <= 256 else torch.float32)]


def attend(q, k, v):
    if q.shape[2] == 1:
        return F.scaled_dot_product_attention(q, k, v)
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def attend_to_cache(q, k, v):
    """Keys are hidden at the start, and in all of the last pieces."""
    positions = torch.arange(k.shape[2], device=k.device)
    return F.scaled_dot_product_attention(q, k, v, ((positions > 5) & (positions < 700))[None])


KERNELS = {
    "pointwise": (lambda x, y: F.gelu(x) * y.tanh() + 1, floats((33, 67), (67,))),
    "transpose": (lambda x: x.t().contiguous(), floats((70, 130))),
    "fused_transpose": (lambda x, y: (x.mT + y, (y * 2).mT.contiguous()), floats((3, 72, 40), (3, 40, 72))),
    "narrow_transpose": (lambda x: F.pad(x, (1, 1)).mT.contiguous(), floats((2, 3, 701))),
    "concatenation": (lambda x, y: F.pad(torch.cat([x, y], 1), (1, 2)), floats((5, 24), (5, 7))),
    "short_rows": (lambda x: x.softmax(-1), floats((37, 50))),
    "long_rows": (lambda x: F.layer_norm(x, (4100,)), floats((5, 4100))),
    "unaligned_rows": (lambda x: (x * 4).log_softmax(-1), floats((9, 2051))),
    "column_statistics": (lambda x: F.group_norm(x.permute(0, 3, 1, 2), 4), floats((2, 47, 45, 40))),
    "columns": (lambda x: x.mean(0), floats((700, 45))),
    "split": (lambda x: (x.square().mean(), x.argmax()), floats((300_001,))),
    "scan": (lambda x: x.float().cumsum(-1), scaled((3, 1500))),
    "long_scan": (lambda x: ((x > 0).cumsum(0), x.float().flatten().cummax(0)[0]), floats((40_001, 3))),
    "gather": (lambda i, x: F.embedding(i, x), with_index(50, 19, (50, 72))),
    "scatter": (lambda i, x, y: x.float().index_add(0, i, y.float()), with_index(6, 40, (6, 33), (40, 33))),
    "sort": (lambda x: x.sort(-1), distinct(5, 200)),
    "long_sort": (lambda x: x.topk(7), distinct(2, 9000)),
    "pooling": (lambda x: F.max_pool2d(x, 3, 2, 1), floats((2, 5, 13, 11))),
    "matrix_vector": (lambda x, w: F.linear(x, w).relu(), scaled((1, 136), (75, 136))),
    "norm_and_products": (
        lambda x, g, q, k: [F.linear(F.rms_norm(x, (528,), g), w) / 8 for w in (q, k)],
        scaled((1, 528), (528,), (1030, 528), (260, 528)),
    ),
    "two_vectors": (lambda x, w, b: F.linear(x, w, b).relu(), scaled((2, 256), (777, 256), (777,))),
    "int8_matrix_vector": (
        lambda x, w: F.linear(x, w.to(x.dtype)) / 128,
        lambda dtype: [*scaled((1, 1120))(dtype), torch.randint(-128, 128, (75, 1120), dtype=torch.int8)],
    ),
    "int8_product": (
        lambda x, w: F.linear(x, w.to(x.dtype)) / 128,
        lambda dtype: [*scaled((21, 512))(dtype), torch.randint(-128, 128, (75, 512), dtype=torch.int8)],
    ),
    "scaled_int8_product": (
        lambda x, s, w: F.linear(x, (w.to(x.dtype).view(75, 16, 32) * s).view(75, 512)) / 128,
        lambda dtype: [
            *scaled((21, 512), (75, 16, 1))(dtype),
            torch.randint(-128, 128, (75, 512), dtype=torch.int8),
        ],
    ),
    "shallow_product": (
        lambda x, w, y: (F.linear(x, w) + y).relu(),
        scaled((1030, 24), (40, 24), (1030, 40)),
    ),
    "staged_product": (
        lambda x, w, y: F.gelu(F.linear(x, w) + y),
        scaled((1030, 336), (40, 336), (1030, 40)),
    ),
    "staged_convolution": (
        lambda x, w: F.conv2d(x, w, padding=1).relu(),
        scaled((2, 16, 23, 25), (40, 16, 3, 3)),
    ),
    "few_channels": (
        lambda x, w: F.conv2d(x, w, stride=2, padding=3).relu(),
        scaled((2, 3, 48, 50), (16, 3, 7, 7)),
    ),
    "sigmoid": (lambda x: (x * 30).sigmoid() + F.silu(x), floats((33, 64))),
    "matmul": (lambda x, w, b: F.linear(x, w, b).relu() + 1, scaled((96, 64), (72, 64), (72,))),
    "depthwise": (lambda x, w: F.conv2d(x, w, padding=1, groups=8), scaled((2, 8, 9, 11), (8, 1, 3, 3))),
    "convolution": (lambda x, w: F.conv2d(x, w, padding=1), scaled((2, 8, 9, 11), (16, 8, 3, 3))),
    "decode_attention": (attend, floats((2, 3, 1, 32), (2, 3, 70, 32), (2, 3, 70, 32))),
    "split_attention": (attend_to_cache, floats((2, 3, 1, 48), (2, 3, 2100, 48), (2, 3, 2100, 48))),
    "short_attention": (attend, floats(*[(2, 3, 21, 64)] * 3)),
    "tiled_attention": (attend, floats(*[(40, 4, 30, 16)] * 3)),
    # cuDNN declines a negative scale.
    "tensor_core_attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, scale=-0.1),
        floats((2, 3, 150, 40), *[(2, 3, 131, 40)] * 2),
    ),
    "long_attention": (attend, floats(*[(1, 2, 300, 64)] * 3)),
}

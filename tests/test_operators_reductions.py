"""Reductions, scans, sorting and normalization."""

import pytest
import torch
import torch.nn.functional as F

from operators import dtypes, every_path, sample, special, static_paths, strided
from support import check


def reductions(x):
    return (
        x.sum(),
        x.sum((0, 2)),
        x.sum(1, keepdim=True),
        x.sum(-1, dtype=torch.float64),
        x[:, :3].prod(1),
        x.max(),
        x.min(),
        x.amax((1, 2)),
        x.amin(0),
        *x.aminmax(dim=1),
        x.any(),
        x.any(1),
        x.all((0, 2), keepdim=True),
        x.count_nonzero(2),
        *(*x.max(1), *x.min(2, keepdim=True), x.cumsum(2), x.cumprod(0), *x.cummax(2), *x.cummin(1)),
    )


@every_path
def test_reductions(path):
    check(reductions, strided(3, 5, 19), **path)


@static_paths
@dtypes(torch.bfloat16, torch.int8, torch.bool)
def test_reductions_of_other_dtypes(dtype, path):
    check(reductions, sample(3, 5, 19, dtype=dtype), **path)


def statistics(x):
    return (
        x.mean(),
        x.mean((0, 2), keepdim=True),
        x.var(),
        x.var(1, correction=0),
        x.std((1, 2)),
        *torch.var_mean(x, 2),
        *(*torch.std_mean(x, 0, keepdim=True), x.logsumexp((0, 1)), x.norm(), x.argmax(), x.argmin(1)),
        [torch.linalg.vector_norm(x, order, 2) for order in (0, 1, 2, 3, -1, torch.inf, -torch.inf)],
    )


@every_path
@dtypes(torch.float32, torch.float16)
def test_statistics(dtype, path):
    check(statistics, strided(3, 5, 19, dtype=dtype), **path)


@static_paths
def test_non_finite_rows(path):
    def fn(x):
        return (
            x.sum(1),
            x.amax(1),
            *x.min(1),
            x.argmax(1),
            *x.cummax(1),
            x.logsumexp(1),
            x.var(1),
            x.norm(torch.inf, 1),
            *(x.softmax(1), x.log_softmax(1), torch.ops.aten._safe_softmax(x, 1)),
        )

    x = sample(5, 19)
    x[0, 3] = x[0, 18] = torch.nan
    x[1] = x[2, ::2] = -torch.inf
    x[3, 17] = torch.inf
    check(fn, x, **path)


@static_paths
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_empty_and_zero_dimensional(path):
    def fn(empty, one):
        return (
            empty.sum(0),
            empty.prod(),
            empty.mean(0),
            empty.var(0),
            empty.any(0),
            empty.all(),
            empty.amax(1),
            empty.norm(),
            empty.logsumexp(0),
            empty.softmax(0),
            empty.cumsum(0),
            one.sum(-1),
            one.var(),
            *one.max(0),
            *one.sort(),
            *(one.log_softmax(0), *one.cummin(0), *one.topk(1), torch.ops.aten.any.dims(one[None], [])),
        )

    check(fn, sample(0, 3), sample(), **path)


@every_path
def test_sorting(path):
    def fn(x, edges):
        return (
            *x.sort(),
            *x.sort(1, descending=True),
            x.argsort(0),
            *x.topk(3),
            *x.topk(2, 1, largest=False),
            *x.topk(0),
            torch.bucketize(x, edges),
            torch.bucketize(edges, edges, right=True),
            torch.searchsorted(x.sort()[0], -x),
        )

    check(fn, sample(3, 5, 19), torch.linspace(-2, 2, 9), **path)


@static_paths
@dtypes(torch.float32, torch.float64, torch.bfloat16, torch.int8, torch.bool)
def test_sorting_is_stable(dtype, path):
    x = special(dtype) if dtype.is_floating_point else sample(300, dtype=dtype)
    check(lambda x: (*x.sort(stable=True), *x.sort(stable=True, descending=True)), x, **path)


@every_path
@dtypes(torch.float32, torch.bfloat16)
def test_normalization(dtype, path):
    def fn(x, w, b, row):
        return (
            x.softmax(1),
            x.log_softmax(-1),
            x.softmax(-1, dtype=torch.float64),
            F.normalize(x),
            F.instance_norm(x, weight=w),
            F.layer_norm(x, row.shape, row, -row),
            F.layer_norm(x, x.shape[1:], eps=0.1),
            F.rms_norm(x, row.shape, row),
            F.group_norm(x, 2, w, b),
            F.group_norm(x, 1),
            F.batch_norm(x, b, w.exp(), w, b),
            F.batch_norm(x, b, w.exp()),
            torch._weight_norm(x, b[:2, None, None, None], 0),
        )

    check(fn, *(sample(*shape, dtype=dtype) for shape in ((2, 6, 3, 19), (6,), (6,), (19,))), **path)


@every_path
def test_normalization_statistics(path):
    def fn(x, w, b, mean, variance):
        return (
            F.batch_norm(x, mean, variance, w, b, training=True, momentum=0.3),
            F.batch_norm(x, None, None, training=True),
            *(*torch.native_layer_norm(x, x.shape[2:], None, None, 1e-5), F.group_norm(x, 3, w)),
        )

    x = sample(2, 6, 3, 5).contiguous(memory_format=torch.channels_last) + 10
    check(fn, x, sample(6), sample(6), sample(6), sample(6).exp(), **path)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_statistics_of_long_columns(dynamic):
    def statistics(x, weight):
        image = x + 1
        return (
            torch.nn.functional.group_norm(image, 5, weight),
            image.var((0, 2, 3)),
            x.amax((2, 3)),
            x[:, :, 1:, ::2].argmin(2),
            x.permute(0, 2, 3, 1).flatten(0, 2).softmax(0),
            (x > 0).sum((0, 3)),
        )

    x = torch.randn(2, 15, 263, 37).contiguous(memory_format=torch.channels_last)
    check(statistics, x, torch.randn(15), dynamic=dynamic)

"""Resizing, sampling, padding, folding and pooling: their gradients, and their rarer forms."""

import pytest
import torch
import torch.nn.functional as F

from layers import every_way, leaf
from support import check as check_compiled

HAS_LANCZOS = hasattr(torch.ops.aten, "_upsample_lanczos2d_aa")
FILTERS = ["bicubic", "bilinear"] + ["lanczos"] * HAS_LANCZOS


@pytest.mark.cpu_only
@every_way("compiled")
def test_resizing(check):
    def fn(x):
        return (
            F.interpolate(x, scale_factor=2.0),
            F.interpolate(x, size=(9, 4)),
            F.interpolate(x[0], scale_factor=1.75, mode="nearest-exact"),
            F.interpolate(x, scale_factor=(1.125, 0.625), mode="bilinear"),
            F.interpolate(x[None], size=(2, 7, 3), mode="trilinear", align_corners=True),
            F.interpolate(x, scale_factor=(1.125, 1.5), mode="bicubic"),
            [
                F.interpolate(x, scale_factor=(1.125, 0.375), mode=mode, antialias=True)
                for mode in FILTERS[1:]
            ],
        )

    check(fn, leaf(2, 3, 5, 11))


@pytest.mark.cpu_only
def test_gradients_of_resizing_at_dynamic_sizes():
    def fn(x):
        return (
            [F.interpolate(x, scale_factor=1.5, mode=mode) for mode in ("bilinear", "bicubic")],
            F.interpolate(x[0], scale_factor=2.0, mode="linear"),
            F.interpolate(x[None], scale_factor=2.0),
        )

    check_compiled(fn, leaf(2, 3, 5, 11), dynamic=True)


@pytest.mark.cpu_only
@pytest.mark.parametrize("size", [(5, 23), pytest.param((13, 17), marks=pytest.mark.slow)], ids=str)
def test_resizing_bytes_is_exact(size):
    def fn(x):
        return (
            [F.interpolate(x, size, mode=mode, antialias=True) for mode in FILTERS],
            F.interpolate(x, size, mode="bilinear", align_corners=True),
            F.interpolate(x, size, mode="bicubic"),
        )

    check_compiled(fn, torch.randint(256, (1, 3, 13, 9), dtype=torch.uint8))


@pytest.mark.cpu_only
@pytest.mark.skipif(not hasattr(torch.ops.aten, "_upsample_inter_area2d"), reason="needs a newer PyTorch")
def test_resizing_by_covered_area():
    def fn(x):
        return [F.interpolate(x, size, mode="inter-area") for size in ((4, 3), (20, 4), (13, 14))]

    check_compiled(fn, torch.randn(1, 2, 13, 9))


@every_way("compiled")
def test_grid_sampling(check):
    def fn(x, matrices, volume_matrices):
        grid = F.affine_grid(matrices, (2, 3, 3, 4), align_corners=False)
        volume_grid = F.affine_grid(volume_matrices, (2, 3, 2, 2, 3), align_corners=True)
        return (
            F.grid_sample(x[:, :, 0], grid, "bilinear", "reflection", False),
            F.grid_sample(x[:, :, 0], grid, "nearest", "zeros", True),
            F.grid_sample(x[:, :, 0].detach(), grid, "bicubic", "border", True),
            F.grid_sample(x, volume_grid, "bilinear", "zeros", False),
        )

    check(fn, leaf(2, 3, 3, 4, 5), leaf(2, 2, 3), leaf(2, 3, 4))


@every_way("compiled")
def test_padding_and_folding(check):
    def fn(x):
        window = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 0), "stride": (1, 2)}
        return (
            [F.pad(x, (2, 1, -1, 3), mode) for mode in ("reflect", "replicate")],
            F.pad(x, (0, 4, 1, 1, 2, 0), "replicate"),
            F.fold(F.unfold(x, **window).sin(), (5, 6), **window),
            F.fold(F.unfold(x[0], 2, stride=2), (5, 6), 2, stride=2),
        )

    check(fn, leaf(2, 3, 5, 6))


@every_way("exported")
def test_fractional_pooling_and_unpooling(check):
    def fn(x, samples):
        return (
            F.fractional_max_pool2d(x[:, :, 0], (2, 3), (4, 5), return_indices=True, _random_samples=samples),
            F.max_unpool2d(*F.max_pool2d(x[0], 2, return_indices=True), 2, output_size=(7, 9)),
            F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), 2, output_size=(4, 7, 9)),
        )

    check(fn, leaf(2, 3, 4, 7, 9), torch.rand(2, 3, 2))


@pytest.mark.cpu_only
@every_way(without="dynamic")
def test_gradients_that_pytorch_traces_only_at_fixed_sizes(check):
    def fn(x, samples):
        return (
            F.interpolate(x[0], scale_factor=(1.125, 0.375), mode="bicubic", antialias=True),
            F.fractional_max_pool3d(x, 2, (2, 3, 1), return_indices=True, _random_samples=samples),
        )

    check(fn, leaf(2, 3, 4, 7, 9), torch.rand(2, 3, 3))

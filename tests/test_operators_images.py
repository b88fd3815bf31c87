"""Resizing, sampling, padding, folding and pooling, with their gradients."""

import pytest
import torch
import torch.nn.functional as F

from layers import every_way, leaf
from operators import every_path, sample, static_paths, strided
from support import check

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

    check(fn, leaf(2, 3, 5, 11), dynamic=True)


@pytest.mark.cpu_only
@pytest.mark.parametrize("size", [(5, 23), pytest.param((13, 17), marks=pytest.mark.slow)], ids=str)
def test_resizing_bytes_is_exact(size):
    def fn(x):
        return (
            [F.interpolate(x, size, mode=mode, antialias=True) for mode in FILTERS],
            F.interpolate(x, size, mode="bilinear", align_corners=True),
            F.interpolate(x, size, mode="bicubic"),
        )

    check(fn, torch.randint(256, (1, 3, 13, 9), dtype=torch.uint8))


@pytest.mark.cpu_only
@pytest.mark.skipif(not hasattr(torch.ops.aten, "_upsample_inter_area2d"), reason="needs a newer PyTorch")
def test_resizing_by_covered_area():
    def fn(x):
        return [F.interpolate(x, size, mode="inter-area") for size in ((4, 3), (20, 4), (13, 14))]

    check(fn, torch.randn(1, 2, 13, 9))


@every_way("compiled")
def test_sampling_on_affine_grids(check):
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


@every_path
def test_max_pooling(path):
    def fn(x):
        return (
            F.max_pool1d(x[0, 0], 3, 2),
            *F.max_pool2d(x[0], 3, 2, 1, return_indices=True),
            F.max_pool2d(x[0], 2),
            *F.max_pool2d(x[0], (2, 3), (1, 2), 1, (2, 1), ceil_mode=True, return_indices=True),
            *F.max_pool3d(x, 2, padding=1, return_indices=True),
            *(*F.adaptive_max_pool2d(x[0], (3, 4), True), *F.adaptive_max_pool3d(x, (2, 7, 5), True)),
        )

    x = sample(2, 3, 4, 7, 10).round()
    x[0, 0, 0, 2, 2:4] = torch.nan
    x[0, 1] = -torch.inf
    check(fn, x, **path)


@every_path
def test_average_pooling(path):
    def fn(x):
        return (
            [F.avg_pool2d(x[0], 3, 2, 1, ceil, padded) for ceil in (False, True) for padded in (False, True)],
            F.avg_pool1d(x[0, 0], 2),
            F.avg_pool2d(x[0], (2, 3), divisor_override=5),
            F.avg_pool3d(x, 3, ceil_mode=True),
            F.adaptive_avg_pool2d(x[0], (3, 5)),
            F.adaptive_avg_pool2d(x[0], 1),
            F.adaptive_avg_pool3d(x, (5, 2, 3)),
        )

    check(fn, strided(2, 3, 4, 7, 10), **path)


@every_path
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_resizing(mode, path):
    def fn(x, wide):
        # Eager's choice of pixels depends on the result's size and on the layout.
        return (
            [
                F.interpolate(y, scale_factor=scale, mode=mode)
                for y in (x[0, 0], x[0], x, wide)
                for scale in (2.0, 1.07)
            ],
            F.interpolate(x[0], size=(3, 141), mode=mode),
            F.interpolate(x[0], scale_factor=(1.07, 14.0), mode=mode),
        )

    check(fn, sample(2, 3, 4, 7, 10), sample(2, 7, 130, 4).permute(0, 3, 1, 2), **path)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_gradients_of_nearest_resizing(mode):
    def fn(x):
        resized = [
            F.interpolate(y, scale_factor=s, mode=mode) for y in (x[0], x) for s in (0.6, 1.07, 3.0, 3.3)
        ]
        return (
            *resized,
            F.interpolate(x[0, :1], size=(3, 141), mode=mode),
            F.interpolate(x[0, 0], 23, mode=mode),
        )

    check(fn, sample(2, 3, 4, 7, 10).requires_grad_())


@every_path
def test_smooth_resizing(path):
    def fn(x):
        kinds = [(x[0, 0], "linear"), (x[0], "bilinear"), (x, "trilinear"), (x[0], "bicubic")]
        return (
            [F.interpolate(y, size=5, mode=mode, align_corners=True) for y, mode in kinds],
            [F.interpolate(y, scale_factor=1.12, mode=mode) for y, mode in kinds],
            [
                F.interpolate(x[0], size=(11, 3), mode=mode, antialias=True)
                for mode in ("bilinear", "bicubic")
            ],
        )

    check(fn, sample(2, 3, 4, 7, 10), **path)


@static_paths
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sampling(padding, path):
    def fn(x, grid):
        return (
            [
                F.grid_sample(x[:, :, 0], grid[:, 0, ..., :2], mode, padding, aligned)
                for mode in ("bilinear", "nearest", "bicubic")
                for aligned in (False, True)
            ],
            F.grid_sample(x, grid, "bilinear", padding, False),
        )

    check(fn, sample(2, 3, 4, 7, 10), sample(2, 2, 5, 9, 3), **path)

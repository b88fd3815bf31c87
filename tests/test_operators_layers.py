"""Matrix products, convolution and attention."""

import pytest
import torch
import torch.nn.functional as F

from operators import dtypes, every_path, sample, static_paths, strided
from support import check, default_device


def products(a, b, v):
    return (
        a[0] @ b[0],
        a @ b,
        a @ b[0],
        a[0] @ v,
        v @ v,
        v @ b,
        a[0, :, :0] @ b[0, :0],
        F.linear(a, b[0].t(), b[0, 0]),
        torch.addmm(b[0, 0], a[0], b[0], beta=2, alpha=3),
        torch.baddbmm(v[0], a, b),
        torch.addmv(a[0, :, 0], a[0], v),
    )


@every_path
def test_products(path):
    check(products, sample(3, 5, 19), strided(3, 19, 7), sample(19), **path)


@static_paths
@dtypes(torch.float64, torch.float16, torch.int32)
def test_products_of_other_dtypes(dtype, path):
    if not dtype.is_floating_point and default_device().type == "cuda":
        pytest.skip("eager has no integer matmul on a GPU")
    check(
        products,
        sample(3, 5, 19, dtype=dtype),
        sample(3, 19, 7, dtype=dtype),
        sample(19, dtype=dtype),
        **path,
    )


@static_paths
def test_zero_beta_hides_nan(path):
    check(lambda c, a: torch.addmm(c, a, a, beta=0), torch.full((3,), torch.nan), sample(3, 3), **path)


class Convolutions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.line = nn.Conv1d(6, 4, 3, stride=2, padding=2, dilation=2)
        self.volume = nn.Conv3d(6, 3, (2, 1, 3), padding=(1, 0, 1), groups=3, bias=False)
        self.images = nn.ModuleList(
            [
                nn.Conv2d(6, 5, 1),
                nn.Conv2d(6, 4, (2, 3), padding="same", groups=2),
                nn.Conv2d(6, 6, 3, stride=(2, 1), groups=6),
                nn.ConvTranspose2d(6, 4, 3, stride=2, padding=1, output_padding=1, groups=2),
            ]
        )

    def forward(self, x):
        padded = [
            F.pad(x[:, :, 0], pad, value=value)
            for pad, value in (((0, 1, 4, 0), 0), ((1, 1), 2), ((-1, 1), 0))
        ]
        return self.line(x[:, :, 0, 0]), self.volume(x), [layer(y) for layer in self.images for y in padded]


@every_path
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolutions(path):
    check(Convolutions().requires_grad_(False), sample(2, 6, 3, 7, 9), **path)


@every_path
@pytest.mark.parametrize("size", [2, 4, 8, 16])
def test_convolutions_in_narrow_groups(size, path):
    def fn(x, weight, wide):
        groups = x.shape[1] // size
        return (
            F.conv2d(F.conv2d(x, weight, padding=1, groups=groups).relu(), weight, stride=2, groups=groups),
            F.conv2d(x, wide, dilation=2, groups=groups),
            F.conv_transpose2d(x, weight, stride=2, groups=groups),
        )

    x = sample(2, 5 * size, 9, 17)
    # It must not reach the groups that share its vector.
    x[0, size, 4, 4] = torch.nan
    check(fn, x, sample(5 * size, size, 3, 3), sample(5 * size, size, 1, 4), **path)


def test_zero_padding_joins_the_convolution():
    x, weight = sample(1, 8, 9, 9), sample(8, 8, 3, 3)
    apart = check(lambda x, w: F.conv2d(F.pad(x, (0, 1, 0, 1)), w, stride=2), x, weight)
    assert apart.kernels == check(lambda x, w: F.conv2d(x, w, stride=2, padding=1), x, weight).kernels


@every_path
@dtypes(torch.float32, torch.bfloat16)
def test_attention(dtype, path):
    def fn(q, k, v, bias):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, v),
            attend(q, k, v, is_causal=True, scale=0.3),
            attend(q, k, v, bias),
            attend(q, k, v, bias > 0),
            *(attend(q, k[:, :2], v[:, :2], enable_gqa=True), attend(q[0], k[0], v[0, ..., :3], bias > 1)),
            *torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q.cpu(), k.cpu(), v.cpu()),
        )

    q, k, v = (sample(2, length, 4, 8, dtype=dtype).transpose(1, 2) for length in (5, 19, 19))
    check(fn, q, k, v, sample(5, 19, dtype=dtype), **path)

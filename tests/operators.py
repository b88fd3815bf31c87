"""What the tests of the operator families share."""

import math

import pytest
import torch

from support import default_device

# Each gives the keywords of support.check. The interpreter tells a wrong lowering from wrong generated code.
_PATHS = {"reference": {"reference": True}, "compiled": {}, "dynamic": {"dynamic": True}}
every_path = pytest.mark.parametrize("path", _PATHS.values(), ids=_PATHS)
static_paths = pytest.mark.parametrize("path", list(_PATHS.values())[:2], ids=list(_PATHS)[:2])

SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, -2.5, 7.0, -30.0, 1e-3, math.inf, -math.inf, math.nan]


def dtypes(*values):
    return pytest.mark.parametrize("dtype", values, ids=lambda dtype: str(dtype).removeprefix("torch."))


def sample(*shape, dtype=torch.float32):
    """Normal floats, small integers of both signs, or even odds."""
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    return torch.randint(-100, 100, shape).to(dtype)


def grid(*shape):
    """Normal floats that depend on the shape alone."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, device="cpu").to(default_device())


def special(dtype=torch.float32):
    """A vector of odd length that has each special value in a whole SIMD register and again after it."""
    return torch.cat([torch.tensor(SPECIAL), torch.randn(23), torch.tensor(SPECIAL)]).to(dtype)


def special_pairs(dtype=torch.float32):
    """A column and a row that broadcast to every pair of special values."""
    values = torch.tensor(SPECIAL).to(dtype)
    return values[:, None].clone(), values


def strided(*shape, dtype=torch.float32):
    """With gaps, an offset, and the dimensions in reverse order."""
    whole = sample(*reversed(shape), 2, dtype=dtype)
    return whole[..., 1].permute(*reversed(range(len(shape))))


def signs(x):
    """Tells the two zeros apart."""
    return x.signbit() & ~x.isnan()

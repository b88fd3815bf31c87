"""Elementwise operators and the creation of tensors."""

import pytest
import torch
import torch.nn.functional as F

from operators import dtypes, every_path, sample, signs, special, special_pairs, static_paths, strided
from support import assert_close, check, compile_whole

FLOATS = (torch.float32, torch.float64, torch.bfloat16)
INTEGERS = (torch.uint8, torch.int8, torch.int32, torch.int64)


def named(module, names):
    return [getattr(module, name) for name in names.split()]


EXACT = named(
    torch, "neg abs sign sgn signbit isnan isinf isposinf isneginf floor ceil trunc round logical_not"
)
TRANSCENDENTAL = named(
    torch,
    "reciprocal rsqrt sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh erf erfc lgamma sigmoid",
)
ACTIVATIONS = named(
    F,
    "relu relu6 silu hardtanh hardsigmoid hardswish leaky_relu elu selu celu softplus mish hardshrink "
    "softshrink logsigmoid",
)
COMPARISONS = named(torch, "eq ne lt le gt ge")


@static_paths
@dtypes(*FLOATS, torch.int32)
def test_unary(dtype, path):
    x = special(dtype) if dtype.is_floating_point else sample(37, dtype=dtype) // 20
    check(lambda x: [f(x) for f in EXACT + TRANSCENDENTAL], x, **path)


@static_paths
@dtypes(torch.float32, torch.float16)
def test_unary_with_parameters(dtype, path):
    def fn(x):
        return x.frac(), x.round(decimals=1), x.round(decimals=-1), x.nan_to_num(), x.nan_to_num(1, 2, -3)

    check(fn, special(dtype), **path)


@static_paths
@dtypes(*FLOATS)
def test_activations(dtype, path):
    def fn(x, finite, slopes):
        return [f(x) for f in ACTIVATIONS] + [
            *(F.gelu(finite), F.gelu(finite, approximate="tanh"), F.glu(finite, 0), F.prelu(finite, slopes)),
            *(F.hardtanh(x, -0.3, 2), F.leaky_relu(x, 0.2), F.elu(x, 0.7), F.celu(x, 2), F.softplus(x, 3, 2)),
            F.threshold(x, 0.5, -4),
            torch.native_dropout(-x, 0.5, False),
            torch.native_dropout(-x, 0.0, True),
        ]

    check(fn, special(dtype), strided(4, 19, dtype=dtype), sample(19, dtype=dtype), **path)


@static_paths
@dtypes(*FLOATS)
def test_binary_on_special_values(dtype, path):
    functions = named(
        torch,
        "add sub mul div floor_divide remainder fmod pow maximum minimum fmax fmin atan2 hypot copysign "
        "logaddexp logaddexp2 xlogy logical_and logical_or logical_xor",
    )

    def fn(a, b):
        return [f(a, b) for f in functions + COMPARISONS], torch.div(a, b, rounding_mode="trunc")

    check(fn, *special_pairs(dtype), **path)


@static_paths
def test_zeros_keep_their_sign(path):
    def fn(a, b):
        return [
            signs(x) for x in (a + 0, a * 0, -a, 0 - a, a // b, a % b, a.fmod(b), a.round(), a.abs(), a / b)
        ]

    check(fn, *special_pairs(), **path)


@static_paths
@dtypes(*INTEGERS)
def test_integer_arithmetic(dtype, path):
    functions = named(
        torch, "add sub mul div floor_divide remainder fmod maximum bitwise_and bitwise_or bitwise_xor"
    )

    def fn(a, b, n):
        return [f(a, b) for f in functions + COMPARISONS] + [
            torch.div(a, b, rounding_mode="trunc"),
            a.add(b, alpha=3),
            7 - a,
            100 % b,
            ~a,
            -a,
            a.abs(),
            a.sign(),
            a << n,
            a >> n,
            a << 2,
            a >> 1,
            1 << n,
            a**3,
            a**n,
            2**n,
            a.clamp(3, 50),
            a.addcmul(a, b, value=2),
        ]

    check(
        fn,
        strided(3, 37, dtype=dtype),
        sample(37, dtype=dtype) | 1,
        torch.randint(7, (37,)).to(dtype),
        **path,
    )


@static_paths
def test_negative_integer_exponents(path):
    check(torch.pow, torch.arange(-2, 3)[:, None], torch.tensor([-3, -2, -1, 0, 63, 64, 1 << 40]), **path)


@static_paths
def test_bool_arithmetic(path):
    def fn(a, b):
        return (
            [f(a, b) for f in COMPARISONS],
            a + b,
            a * b,
            a & b,
            a | b,
            a ^ b,
            ~a,
            a.maximum(b),
            a / b,
            a + 1,
            a * 0.5,
        )

    check(fn, sample(3, 37, dtype=torch.bool), sample(37, dtype=torch.bool), **path)


@static_paths
@pytest.mark.parametrize("divide", [torch.floor_divide, torch.remainder, torch.fmod])
def test_zero_divisor_raises(divide, path):
    compiled = compile_whole(lambda a, b: divide(a, b), **path)
    with pytest.raises(RuntimeError, match="division by zero"):
        compiled(torch.arange(19), torch.arange(19) - 18)


@static_paths
def test_exponents_that_avoid_pow(path):
    check(lambda x: [x**p for p in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 4, 1.7)] + [2**x], special(), **path)


@static_paths
@dtypes(torch.float16, torch.bfloat16)
def test_numbers_round_as_in_eager(dtype, path):
    def fn(x, wide):
        c = 1.2345678
        return (
            x + c,
            c - x,
            x * c,
            x / c,
            x * wide,
            wide * x,
            (x * 64) // c,
            x % c,
            x == 0.1,
            F.leaky_relu(x, c),
        )

    check(
        fn,
        torch.cat([sample(999), torch.tensor([0.1])]).to(dtype),
        torch.tensor(0.7654321),
        tolerance=0,
        **path,
    )


@static_paths
def test_comparisons_promote(path):
    def fn(byte, small, long, half, brain, double0):
        return (
            byte < small,
            small < 2.5,
            long == 16777216.0,
            half == brain,
            half == double0,
            long < double0,
            byte > -1,
        )

    tenth = torch.full((3,), 0.1)
    args = (torch.tensor([200, 3, 255], dtype=torch.uint8), torch.tensor([-56, 2, 3], dtype=torch.int8))
    args += (
        torch.tensor([16777217, 0, 1]),
        tenth.half(),
        tenth.bfloat16(),
        torch.tensor(0.1, dtype=torch.float64),
    )
    check(fn, *args, **path)


@every_path
@pytest.mark.parametrize("shape", [(5, 19), (), (0, 3)], ids=str)
def test_choices_and_combinations(shape, path):
    def fn(a, b, c, mask):
        return (
            torch.where(mask, a, b),
            torch.where(mask, a, 2),
            a.masked_fill(mask, -1e9),
            a.masked_fill(mask, c),
            *(a.clamp(-0.5, 0.5), a.clamp(1, -1), a.clamp(min=b), a.clamp_max(c), a.clamp_min(0), a.ldexp(b)),
            *(a.lerp(b, 0.3), a.lerp(b, c), a.addcmul(b, c, value=0.5), a.addcdiv(b, c), a.sub(b, alpha=0.3)),
            *(a * a.numel(), a.ldexp(mask.int() * 5), a.nextafter(b)),
        )

    check(
        fn,
        strided(*shape) if shape else sample(),
        sample(*shape),
        sample(),
        sample(*shape, dtype=torch.bool),
        **path,
    )


@static_paths
def test_casts(path):
    targets = (
        torch.bool,
        *INTEGERS,
        torch.int16,
        *FLOATS,
        torch.float16,
        torch.float8_e4m3fn,
        torch.float8_e5m2,
    )
    check(
        lambda *xs: [x.to(t) for x in xs for t in targets],
        sample(37).abs() * 30,
        sample(37, dtype=torch.int16),
        tolerance=0,
        **path,
    )


@every_path
def test_creation(path):
    def fn(x):
        rows, columns = x.shape
        return (
            torch.zeros(rows, 2),
            torch.ones(columns, dtype=torch.bool),
            torch.full((rows,), 2.5),
            x.new_full((), columns),
            torch.zeros_like(x),
            torch.ones_like(x, dtype=torch.int8),
            torch.full_like(x, -torch.inf),
            x.new_ones(0),
            torch.arange(columns),
            torch.arange(rows, -9, -2),
            torch.arange(0.5, 9, 0.3),
            torch.arange(rows).half(),
            torch.linspace(-1, 2, columns),
            torch.linspace(3, 9, 1),
            torch.linspace(0, 100, 7, dtype=torch.int32),
            torch.eye(rows),
            torch.eye(rows, columns),
            x.tril(),
            x.triu(2),
            x.tril(-rows + 1),
            x.clone().fill_(3),
            *(torch.empty_like(x).copy_(x[0]), torch.tensor([1.5, 2]) * 2, torch.scalar_tensor(columns)),
        )

    check(fn, strided(5, 19), **path)


@every_path
def test_numbers_at_the_ends_of_int64(path):
    low, high = -(2**63), 2**63 - 1

    def fn(x):
        ramp = torch.arange(x.shape[0])
        return (
            x.masked_fill(x > 0, low),
            x.clamp(max=high),
            x[-3:high] + high,
            x == low,
            ramp * 2**62,
            ramp + high > 0,
        )

    check(fn, torch.arange(-9, 10), **path)


@dtypes(torch.float8_e5m2, torch.float8_e4m3fn)
def test_every_float16_becomes_float8_as_in_eager(dtype):
    """Past the range of e4m3fn, PyTorch's releases differ."""
    x = torch.arange(-(2**15), 2**15).short().view(torch.float16).float()
    x = x.clamp(-448, 448) if dtype == torch.float8_e4m3fn else x
    codes = torch.arange(256).byte().view(dtype)
    narrow, wide = compile_whole(lambda x, codes: (x.to(dtype), codes.float()))(x, codes)
    assert_close((narrow.float(), wide), (x.to(dtype).float(), codes.float()), 0)

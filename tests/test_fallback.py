"""Calls back into PyTorch."""

import pytest
import torch

from support import assert_same, check, compile_whole

library = torch.library.Library("braze_test", "DEF")


def define(schema, fake):
    """Unlike torch.library.custom_op, this does not hold the operator to its schema."""

    def register(implementation):
        name = library.define(implementation.__name__ + schema)
        library.impl(name, implementation, "CompositeExplicitAutograd")
        torch.library.register_fake(f"braze_test::{name}", fake, lib=library)
        return getattr(torch.ops.braze_test, name).default

    return register


@define(
    "(Tensor[] parts, float scale, *, str how='sum') -> (Tensor, Tensor)",
    lambda parts, *_, **__: (parts[0] + 0, parts[0].sum()),
)
def mix(parts, scale, *, how="sum"):
    return (parts[0] - parts[1]) * scale, getattr(parts[1], how)()


@define("(Tensor x) -> Tensor", torch.empty_like)
def column_major(x):
    return x.t().contiguous().t()


@define("(Tensor x) -> Tensor", torch.empty_like)
def fussy(x):
    if x.sum() < 0:
        raise KeyError("negative")
    return x.clone()


@define("(Tensor x) -> Tensor", torch.empty_like)
def square(x):
    assert not torch.is_grad_enabled()
    return x @ x


@define("(Tensor(a!) x) -> ()", lambda x: None)
def increment(x):
    x.add_(1)


def test_custom_operator(reference):
    def fn(x, y):
        difference, total = mix([x.sin(), y.t()], 0.5, how="mean")
        return difference * total

    record = check(fn, torch.randn(3, 4), torch.randn(4, 3), fallback=True, reference=reference)
    assert record.fallback_ops == ["braze_test.mix.default"]


def test_fallback_off_names_the_operator_and_the_line(reference):
    with pytest.raises(RuntimeError, match=r"braze_test.fussy.default at .*test_fallback.py:\d+"):
        check(lambda x: fussy(x) + 1, torch.ones(3), reference=reference)


def test_result_with_other_strides_than_promised(reference):
    check(
        lambda x: column_major(x).cumsum(0).contiguous(),
        torch.randn(3, 4),
        fallback=True,
        reference=reference,
    )


def test_exception_passes_through(reference):
    def fn(x):
        return fussy(x * 2) + 1

    compiled = compile_whole(fn, fallback=True, reference=reference)
    with pytest.raises(KeyError, match="negative"):
        compiled(-torch.ones(3))
    assert_same(compiled, fn, torch.ones(3))


def test_autocast_is_off_inside(reference):
    x = torch.randn(4, 4)
    with torch.autocast(x.device.type, torch.bfloat16):
        actual = compile_whole(lambda x: square(x), fallback=True, reference=reference)(x)
    torch.testing.assert_close(actual, x @ x)


def test_mutating_operator(reference):
    def fn(x):
        y = x * 2
        increment(y)
        increment(x)
        return x + y

    check(fn, torch.randn(5), fallback=True, reference=reference)


def test_operator_that_runs_another_compiled_function():
    inner = compile_whole(lambda x: (x @ x).softmax(0) @ x)
    inner(torch.randn(8, 8))

    @torch.library.custom_op("braze_test::nested", mutates_args=())
    def nested(x: torch.Tensor) -> torch.Tensor:
        return inner(x)

    nested.register_fake(torch.empty_like)
    check(lambda x: (y := x @ x) @ nested(x.cos()) @ y, torch.randn(8, 8), fallback=True)


def test_effects_keep_their_order(capfd, reference):
    def fn(x):
        torch.ops.aten._print("first")
        y = x.sin()
        torch.ops.aten._print("second")
        return y

    check(fn, torch.randn(3, requires_grad=True), fallback=True, reference=reference)
    assert capfd.readouterr().out.split() == ["first", "second"] * 2


def test_cond_on_tensors_that_only_pytorch_can_read(graphs, reference):
    def fn(x):
        return torch.cond(x.sum() > 0, lambda z: (z * 2).abs(), lambda z: (z * 3).real + 1, (x + 1j,)) - 1

    compiled = compile_whole(fn, fallback=True, reference=reference)
    for sign in (1, -1):
        assert_same(compiled, fn, sign * torch.rand(4))
    assert "higher_order.cond" in graphs()[0].fallback_ops


@pytest.mark.parametrize(
    ("fn", "make"),
    [
        (lambda x: torch.fft.rfft(x * 2).abs() + 1, lambda: torch.randn(16)),
        (lambda z: (z * z, z.imag + 1, z.real), lambda: torch.randn(4, dtype=torch.complex64).conj()),
        (lambda z: z.mul_(2).abs(), lambda: torch.randn(4, dtype=torch.complex64)),
        (lambda x: torch.view_as_complex(x + 1) * 1j, lambda: torch.randn(4, 2)),
        (lambda x: (x + 1).flatten().sin(), lambda: torch.randn([1] * 15 + [2, 3])),
    ],
    ids=["fft", "conjugate", "mutated", "view", "rank_17"],
)
def test_tensors_that_only_pytorch_can_read(fn, make, reference):
    assert check(fn, make(), fallback=True, reference=reference).fallback_ops


def test_graph_that_runs_in_pytorch_as_a_whole(graphs):
    def fn(x):
        y = x + 1
        x.untyped_storage().resize_(0)
        return y

    x = torch.ones(3)
    assert compile_whole(fn, fallback=True)(x).tolist() == [2, 2, 2]
    assert x.untyped_storage().nbytes() == 0
    assert "aten.add.Tensor" in graphs()[0].fallback_ops
    with pytest.raises(RuntimeError, match="resize_storage_bytes_"):
        compile_whole(fn)(torch.ones(3))


@pytest.mark.parametrize("returns_size", [False, True])
def test_jagged_tensor(returns_size):
    """Only its ragged size, which is no number, is more than a program can take."""

    def fn(x):
        y = torch.nn.functional.gelu(x * 2)
        return y, y.shape[1] if returns_size else None

    compiled = compile_whole(fn, fallback=returns_size)
    for lengths in ((2, 4), (5, 3)):
        rows = [torch.randn(length, 8) for length in lengths]
        x = torch.nested.nested_tensor(rows, layout=torch.jagged, requires_grad=True)
        (actual, size), (expected, expected_size) = compiled(x), fn(x)
        assert size == expected_size
        torch.testing.assert_close(actual.values(), expected.values())
        gradients = (torch.autograd.grad(y.values().sum(), x)[0].values() for y in (actual, expected))
        torch.testing.assert_close(*gradients)


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_a_graph_that_makes_a_quantized_tensor_runs_in_pytorch():
    def fn(x):
        return torch.quantize_per_tensor(x, 0.1, 3, torch.quint8).dequantize() + 1

    assert check(fn, torch.randn(4), fallback=True).fallback_ops == ["a quantized tensor"]

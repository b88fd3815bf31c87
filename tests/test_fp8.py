"""Saved activations as 8-bit floats."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters

from support import assert_close, compile_whole, kept_bytes

EVERYTHING = {"size_in_mb": 0, "allowed_dtypes": "torch.bfloat16;torch.float32"}
# Half a unit in the last place, with two and three bits after the point.
ROUNDING = {torch.float8_e5m2: 2**-3, torch.float8_e4m3fn: 2**-4}
formats = pytest.mark.parametrize("quant_type", ROUNDING, ids=["e5m2", "e4m3"])


class Activations(nn.Module):
    def forward(self, x, y):
        return x.relu().tanh() @ y


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, width) for width in (64, 64, 64, 1))
        self.unused = nn.Linear(64, 64)

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = layer(x).relu()
            self.unused(x).tanh()
        return self.layers[-1](x)


CASES = {
    "activations": (Activations, torch.bfloat16, [(48, 32), (32, 48)]),
    "branching": (Branching, torch.float32, [(100, 64)]),
    "norm": (lambda: nn.LayerNorm(256), torch.bfloat16, [(4, 16, 256)]),
}


def step(model, inputs, quantization):
    """The result, the gradients, and the bytes kept between the two."""
    torch.compiler.reset()
    compiled, results = compile_whole(model, activation_quantization=quantization), []
    kept = kept_bytes(lambda: results.append(compiled(*inputs)), model)
    torch.manual_seed(1)
    leaves = [*inputs, *model.parameters()]
    return (
        results[0],
        torch.autograd.grad(results, leaves, torch.randn_like(results[0]), allow_unused=True),
        kept,
    )


@formats
@pytest.mark.parametrize("case", CASES)
def test_forward_is_unchanged_and_gradients_are_near(case, quant_type, graphs):
    """No gradient here has more than two saved factors, each off by at most the format's rounding."""
    make, dtype, shapes = CASES[case]
    model, inputs = (
        make().to(dtype),
        [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes],
    )
    result, gradients, kept = step(model, inputs, EVERYTHING | {"quant_type": quant_type})
    forward, backward = graphs()
    exact_result, exact_gradients, whole = step(model, inputs, None)

    assert torch.equal(result, exact_result)
    assert (forward.quantization_rewrites, backward.quantization_rewrites) == (1, 1)
    assert (forward.saved_bytes, forward.quantized_bytes_spared) == (kept, whole - kept)
    relu_mask = inputs[0].numel() if case == "activations" else 0
    assert kept - relu_mask <= (0.3 if dtype == torch.float32 else 0.55) * (whole - relu_mask)
    bound = (1 + ROUNDING[quant_type]) ** 2 - 1
    pairs = [(a.float(), e.float()) for a, e in zip(gradients, exact_gradients, strict=True) if e is not None]
    assert 0 < max((a - e).norm() / e.norm() for a, e in pairs) <= bound


def test_images_that_are_kept_channels_last(graphs):
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 8, 3))
    inputs = [torch.randn(4, 3, 40, 40, requires_grad=True)]
    result, gradients, kept = step(model, inputs, EVERYTHING | {"quant_type": torch.float8_e4m3fn})
    assert graphs()[0].saved_bytes == kept
    exact_result, exact_gradients, whole = step(model, inputs, None)
    assert torch.equal(result, exact_result)
    assert kept <= 0.3 * whole
    # The last weights' gradient has one saved factor.
    assert (gradients[-2] - exact_gradients[-2]).norm() <= ROUNDING[torch.float8_e4m3fn] * exact_gradients[
        -2
    ].norm()


def restored(x, **quantization):
    """The gradient of x * w with respect to w is x as the backward pass sees it."""
    w = torch.ones_like(x, requires_grad=True)
    options = {"size_in_mb": 0, "allowed_dtypes": [x.dtype]} | quantization
    y = compile_whole(lambda x, w: x * w, activation_quantization=options, dynamic=False)(x, w)
    return torch.autograd.grad(y, w, torch.ones_like(y))[0]


@formats
def test_each_row_has_a_scale_of_its_own(quant_type):
    x = (torch.rand(5, 40) + 0.1) * torch.tensor([1e-30, -1e-5, 1, 1e6, -1e30])[:, None]
    errors = (restored(x, quant_type=quant_type) / x - 1).abs()
    assert ROUNDING[quant_type] / 2 < errors.max() <= ROUNDING[quant_type]


@formats
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=["float32", "float16"])
def test_special_rows(quant_type, dtype):
    largest = torch.finfo(dtype).max
    x = torch.tensor([[0, 0, 0], [math.nan, 1, 2], [-math.inf, 1, 2], [largest, -largest, 0]], dtype=dtype)
    infinity = -math.inf if quant_type == torch.float8_e5m2 else -7
    top = 1.75 * 2.0 ** math.floor(math.log2(largest))
    expected = torch.tensor([[0, 0, 0], [math.nan, 1, 2], [infinity, 1, 2], [top, -top, 0]], dtype=dtype)
    assert_close(restored(x, quant_type=quant_type), expected, 0)


@formats
def test_without_scaling_large_values_saturate(quant_type):
    largest = torch.finfo(quant_type).max
    x = torch.tensor([[1e9, -1e9, 1e-9, 1.5, math.nan]])
    expected = torch.tensor([[largest, -largest, 0, 1.5, math.nan]])
    assert_close(restored(x, quant_type=quant_type, use_scaling=False), expected, 0)


@pytest.mark.parametrize(
    "options",
    [{"size_in_mb": 0.001}, {"exclude_primals": True}, {"allowed_dtypes": "torch.bfloat16"}],
    ids=str,
)
def test_what_is_not_eligible_stays_exact(options):
    x = torch.randn(4, 8)
    assert torch.equal(restored(x, **options), x)


def test_attention_keeps_its_logsumexp_exact(graphs):
    inputs = [torch.randn(2, 2, 24, 16, requires_grad=True) for _ in range(3)]
    compiled = compile_whole(
        lambda *x: F.scaled_dot_product_attention(*x), activation_quantization=EVERYTHING, dynamic=True
    )
    compiled(*inputs).sum().backward()
    assert graphs()[0].quantized_tensors == 4


@pytest.mark.parametrize(("allowed", "quantized"), [(torch.float32, 1), (torch.bfloat16, 0)], ids=str)
def test_large_logits_give_a_sound_gradient(allowed, quantized, graphs):
    """A probability p is off by p |log p| / 8 at most, to first order, which is under 0.05."""

    def loss(x, labels):
        return F.cross_entropy(x.float(), labels, reduction="sum")

    x, labels = (torch.randn(8, 40) * 2 - 100).bfloat16().requires_grad_(), torch.randint(40, (8,))
    compiled = compile_whole(loss, activation_quantization={"size_in_mb": 0, "allowed_dtypes": allowed})
    ours, exact = (torch.autograd.grad(fn(x, labels), x)[0] for fn in (compiled, loss))
    assert (ours - exact).abs().max() < 0.06
    assert graphs()[0].quantized_tensors == quantized


def test_inductors_setting_is_honoured_once(graphs):
    setting = {"activation_quantization_aten_pass": EVERYTHING | {"skip_dynamo_guards": True}}
    counters.clear()
    x = torch.randn(4, 8)
    with torch._inductor.config.patch(post_grad_fusion_options=setting):
        _, (gradient,), _ = step(nn.Tanh(), [x.requires_grad_()], None)
    assert [graph.quantization_rewrites for graph in graphs()] == [1, 1]
    assert [counters["inductor"][f"activation_quantization_{side}_aten_pass"] for side in ("fwd", "bwd")] == [
        1,
        1,
    ]
    assert_close(gradient, step(nn.Tanh(), [x], EVERYTHING)[1][0], 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 1}, "valid keys are quant_type, use_scaling, size_in_mb, exclude_primals, allowed_dtypes"),
        ({"quant_type": "int8"}, "valid ones are torch.float8_e5m2, torch.float8_e4m3fn"),
        ({"allowed_dtypes": "torch.float32;torch.int8"}, "valid ones are torch.bfloat16, torch.float16"),
        ({"size_in_mb": math.nan}, "from 0 up"),
        ({"use_scaling": "no"}, "True or False"),
        (True, "is a dict"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(RuntimeError, match=message):
        compile_whole(torch.sin, activation_quantization=options)(torch.ones(2))

"""braze.verify: its rule, and what it makes of a C compiler that miscompiles."""

import os
import random
import runpy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch._dynamo.utils import same

import braze
from braze import _native
from braze._accuracy import _describe, difference
from support import default_device

NAN, INF = float("nan"), float("inf")


def rule(actual, expected, exact=None):
    return _native.compare(
        _describe(actual), _describe(expected), None if exact is None else _describe(exact)
    )


@pytest.mark.cpu_only
def test_rule_agrees_with_dynamo_on_random_cases():
    choose = random.Random(0)
    shapes = [(), (7,), (10,), (11,), (20, 25), (1000,), (40, 50), (2, 600, 1, 1), (2, 600, 1, 2)]
    verdicts = []
    for _ in range(1500):
        dtype = choose.choice([torch.float32, torch.float16, torch.bfloat16])
        exact = torch.randn(choose.choice(shapes), dtype=torch.float64)
        noise = 10 ** choose.uniform(-6, -1)
        expected, actual = (
            (exact + scale * torch.randn_like(exact)).to(dtype)
            for scale in (noise, noise * 2 ** choose.uniform(-1, 4))
        )
        if choose.random() < 0.15:
            choose.choice([expected, actual]).view(-1)[0] = NAN
        if exact.dim() == 2:
            actual = actual.t().contiguous().t()
        theirs = same(
            *(expected, actual, exact),
            equal_nan=True,
            use_larger_multiplier_for_smaller_tensor=True,
            log_error=lambda *_: None,
        )
        ours = rule(actual, expected, exact) is None
        # Where eager has a NaN, Dynamo passes or fails all elements at a loose tolerance.
        assert ours == theirs or (ours and expected.isnan().any()), (dtype, exact.shape, noise)
        verdicts.append(theirs)
    assert min(verdicts.count(True), verdicts.count(False)) > 300


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        ([1.0, 1.0], [[1.0, 1.0]], "the sizes are [2] instead of [1, 2]"),
        ([5, 100001], [5, 100000], "1 of 2 elements differ, most at [1]: 100001 instead of 100000"),
        ([2**62 + 1], [2**62], f"{2**62 + 1} instead of {2**62}"),
        ([NAN, 5.0], [NAN, 1.0], "most at [1]: 5 instead of 1"),
        ([-INF, 5.0], [-INF, 1.0], "most at [1]: 5 instead of 1"),
    ],
)
def test_rule_catches_what_dynamo_misses(actual, expected, message):
    actual, expected = torch.tensor(actual), torch.tensor(expected)
    exact = expected.double()
    assert same(expected, actual, exact, equal_nan=True)
    assert message in rule(actual, expected, exact)


def test_nans_masks_and_dtypes():
    nan, five = torch.tensor([NAN]), torch.tensor([5.0])
    assert difference(nan, nan, five.double()) is None
    assert difference(five + 0.1, nan, five.double()) is None
    assert difference(five + 1, nan, five.double()) and difference(nan, five, five.double())
    masked, exact = (torch.tensor([torch.finfo(x).min, 1], dtype=x) for x in (torch.float32, torch.float64))
    assert difference(masked + 1, masked, exact)
    assert difference(five.half(), five) == "the dtype is torch.float16 instead of torch.float32"
    assert difference(five * 1j, five * 1j) is None and difference(five * 1j, five * 2j)


def test_correct_model_passes_and_nothing_changes():
    model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.GELU(), nn.Linear(64, 8)).bfloat16()
    x, total, seen = torch.randn(32, 64).bfloat16(), torch.zeros(()), []

    def fn(x, seen, *, scale):
        seen.append(scale)
        total.add_(len(seen))
        return {"y": model(x.mul_(2)).float() * scale, "count": len(seen)}

    before = [t.clone() for t in (x, total, *model.buffers(), torch.get_rng_state())]
    result = braze.verify(fn, x, seen, scale=3)
    assert result == braze.Verification(ok=True) and result, str(result)
    assert all(map(torch.equal, before, (x, total, *model.buffers(), torch.get_rng_state())))
    assert not seen and model[0].weight.grad is None


def test_random_numbers():
    result = braze.verify(lambda x: torch.randn_like(x) + nn.functional.dropout(x), torch.randn(100))
    assert result.ok if default_device().type == "cpu" else "random numbers" in result.note


def test_float64_is_not_used_where_it_draws_other_numbers():
    generator = torch.Generator(default_device())

    def fn(x):
        return torch.empty_like(x).normal_(generator=generator) + torch.compiler.is_compiling() / 8

    assert "8 of 8 elements differ" in braze.verify(fn, torch.ones(8)).difference


def test_training_step_and_argument_with_a_history():
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    optimizer = torch.optim.SGD(second.parameters(), 0.1, momentum=0.9)

    def step(x):
        torch.compiler.disable(optimizer.zero_grad)()
        loss = second(x.relu_()).square().sum()
        loss.backward()
        torch.compiler.disable(optimizer.step)()
        return loss

    weight, x = second.weight.detach().clone(), first(torch.randn(3, 4))
    result = braze.verify(step, x)
    assert result.ok, str(result)
    assert torch.equal(second.weight, weight) and first.weight.grad is None
    x.sum().backward()


def test_says_when_nothing_was_compiled():
    assert "no compiled step ran" in str(braze.verify(torch.compiler.disable(torch.sin), torch.ones(2)))


def test_sees_compiled_steps_under_a_profiler():
    with torch.profiler.profile():
        result = braze.verify(torch.sin, torch.ones(2))
    assert result.ok and result.note is None


def test_difference_that_no_graph_shows():
    result = braze.verify(lambda x: x + torch.compiler.is_compiling(), torch.ones(3))
    assert (result.ok, result.output, result.operator) == (False, "output", None)
    assert "how PyTorch captured" in result.note


@torch.library.custom_op("verify_test::address", mutates_args=())
def stride_of(x: torch.Tensor) -> torch.Tensor:
    return torch.full_like(x, x.stride(0))


stride_of.register_fake(torch.empty_like)


def test_operator_is_found_on_any_device():
    """Braze hands a fallback its operand without gaps, which this operator gives away."""

    def fn(x):
        y = x.cos()[::2]
        return stride_of(y).sin() + 1

    result = braze.verify(fn, torch.randn(16))
    assert (result.ok, result.operator) == (False, "verify_test.address.default")
    assert result.source == f"{__file__}:{fn.__code__.co_firstlineno + 2}"


@pytest.fixture
def miscompile(use_compiler, tmp_path, monkeypatch):
    """Makes the C compiler one that calls a wrong function in the generated kernels."""

    def plant(right, wrong):
        use_compiler(f'sed "/ t[0-9]* = {right}/s/{right}/{wrong}/" | cc "$@"')
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    return plant


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = nn.Linear(16, 32), nn.LayerNorm(32), nn.Linear(32, 4)

    def forward(self, x):
        x = self.norm(self.first(x).relu())
        x = torch.tanh(x * 2)
        return self.second(x).softmax(-1)


@pytest.mark.cpu_only
def test_planted_fault_is_found_and_reproduced(miscompile, graphs, monkeypatch):
    miscompile("tanh_", "erf_")
    with torch.no_grad():
        result = braze.verify(
            torch.compile(Layers(), backend="braze", options={"freeze": True}), torch.randn(8, 16)
        )
    assert (result.ok, result.output, result.operator) == (False, "output", "aten.tanh.default")
    assert result.source == f"{__file__}:{Layers.forward.__code__.co_firstlineno + 2}"
    assert str(result.reproducer) in str(result) and len(graphs()) == 1
    script = result.reproducer.read_text()
    assert script.count("torch.ops.") == 1 and "'freeze': True" in script

    environment = os.environ | {"TMPDIR": str(result.reproducer.parent)}
    wrong = subprocess.run(
        [sys.executable, result.reproducer], env=environment, capture_output=True, text=True
    )
    assert wrong.returncode == 1 and "aten.tanh.default" in wrong.stdout, wrong.stderr
    monkeypatch.setenv("CC", "cc")
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(result.reproducer))


@pytest.mark.cpu_only
def test_planted_fault_in_a_dynamic_backward_pass(miscompile):
    def fn(x):
        y = x.exp().reshape(-1)
        return y.sin()

    miscompile("cos_", "sin_")
    result = braze.verify(
        torch.compile(fn, backend="braze", dynamic=True), torch.randn(5, 3, requires_grad=True)
    )
    assert (result.output, result.operator) == ("gradient of args[0]", "aten.cos.default")
    assert result.source == f"{__file__}:{fn.__code__.co_firstlineno + 2}" and "backward" in result.note
    assert "dynamic=True" in result.reproducer.read_text()


@pytest.mark.cpu_only
def test_innocent_operators_are_passed_over(miscompile):
    """Batch norm's saved statistics have another dtype in eager, and dropout is random."""
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(), nn.Tanh())
    miscompile("tanh_", "sin_")
    with torch.autocast("cpu"):
        result = braze.verify(model, torch.randn(2, 3, 9, 9))
    assert result.operator == "aten.tanh.default" and result.reproducer


def test_a_graph_that_pytorch_cannot_replay_is_not_called_right():
    options = {"activation_quantization": {"size_in_mb": 0, "allowed_dtypes": "torch.float32"}}
    compiled = torch.compile(lambda x, w: (x @ w).sin() @ w, backend="braze", options=options)
    result = braze.verify(compiled, *(torch.randn(32, 32, requires_grad=True) for _ in range(2)))
    assert not result
    assert "braze.to_fp8" in result.note

"""Matmuls read int8, bfloat16 and float16 weights as they are stored."""

import math
import re

import pytest
import torch
from torch import nn

import braze
from decoders import prompts, small_decoder
from descriptions import prepared_buffers, schedules, steps
from packages import braze_command, export, packaged, round_as_torchao
from support import assert_close, check, compile_whole, compiling_for, default_device, needs_gpu

pytestmark = pytest.mark.usefixtures("no_gradients")


def frozen(tensor):
    return nn.Parameter(tensor, requires_grad=False)


class Quantized(nn.Module):
    """Computes as torchao's int8 weights do, once they are traced."""

    def __init__(self, inputs, outputs, group):
        super().__init__()
        self.weight = frozen(torch.randint(-128, 128, (outputs, inputs), dtype=torch.int8))
        self.scale = frozen(torch.rand(outputs, inputs // group) / 1000)
        self.zero = frozen(torch.randint(-9, 9, self.scale.shape, dtype=torch.int8))

    def forward(self, x):
        if self.scale.shape[1] == 1:
            return x @ self.weight.t().to(x.dtype) * self.scale.to(x.dtype).flatten()
        groups = self.weight.view(*self.scale.shape, -1).to(x.dtype) - self.zero[..., None].to(x.dtype)
        return x @ (groups * self.scale[..., None]).view(self.weight.shape).to(x.dtype).t()


def run(model, x):
    """Returns the schedule and the metrics."""
    with schedules() as found:
        assert_close(compile_whole(model, freeze=True)(x), model(x))
    return found[0], braze.metrics()[-1]


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(
    ("group", "dtype"),
    [(256, torch.float32), (256, torch.bfloat16), (32, torch.float32), (64, torch.bfloat16)],
)
def test_int8_needs_no_float_copy(rows, group, dtype):
    model = Quantized(256, 200, group)
    schedule, record = run(model, torch.randn(rows, 256).to(dtype))
    assert not [line for line in prepared_buffers(schedule) if "[200]" not in line]
    if rows == 1 or default_device().type == "cpu":
        assert (record.kernels, record.scratch_bytes) == (1, 0)


def gpu_kernels(fn, *args, target):
    """The first line of each step, and the element count of the largest scratch buffer."""
    with schedules(target) as found, compiling_for([target]):
        compile_whole(fn)(*args)
    scratch = [re.search(r"\[([\d, ]*)\]", line)[1] for line in found[0] if " scratch " in line]
    return steps(found[0]), max((math.prod(map(int, re.findall(r"\d+", x))) for x in scratch), default=0)


@pytest.mark.cpu_only
@pytest.mark.parametrize("group", [1024, 32])
@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
def test_tensor_cores_read_int8_for_a_few_rows(group, target):
    model, x = Quantized(1024, 256, group), torch.randn(5, 1024, dtype=torch.float16)
    kernels, largest = gpu_kernels(model, x, target=target)
    converts = largest >= model.weight.numel()
    assert (converts, "matmul [8, 5, 256]" in kernels) == (target == "sm_75", target == "sm_80")


@needs_gpu
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "group", "dtype"),
    [
        (3, 1024, 256, 1024, torch.bfloat16),
        (29, 272, 203, 272, torch.float16),
        (70, 1024, 132, 128, torch.bfloat16),
        (200, 80, 1001, 16, torch.float16),
    ],
)
def test_int8_on_tensor_cores(rows, inputs, outputs, group, dtype):
    model = Quantized(inputs, outputs, group).cuda()
    compiled = compile_whole(model)
    # The second count makes it symbolic.
    for count in (rows, rows + 1, 2, 300):
        x = (torch.randn(count, inputs, device="cuda") / 4).to(dtype)
        assert_close(compiled(x), model(x))
        if count == rows and torch.cuda.get_device_capability() >= (8, 0):
            assert braze.metrics()[-1].library_calls == 0


def test_an_odd_group_is_still_right():
    run(Quantized(60, 20, 12), torch.randn(3, 60))


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_weights_are_not_widened_ahead(rows, dtype):
    schedule, record = run(nn.Linear(256, 200, bias=False, dtype=dtype), torch.randn(rows, 256).to(dtype))
    assert (prepared_buffers(schedule), record.kernels) == ([], 1)


def test_scales_that_are_not_one_for_each_group():
    def fn(x, weight, scales):
        row = torch.arange(64)
        return x @ (weight.float() * scales[:, row // 16 + row // 32]).t()

    weight = torch.randint(-128, 128, (9, 64), dtype=torch.int8)
    check(fn, torch.randn(5, 64), weight, torch.rand(9, 5) / 100)


@pytest.mark.cpu_only
def test_weights_that_autocast_narrows_are_kept_narrow():
    with torch.autocast("cpu"):
        schedule, _ = run(nn.Linear(256, 200, bias=False), torch.randn(9, 256))
    assert [" bf16[" in line for line in prepared_buffers(schedule)] == [True]


@pytest.mark.parametrize("group", [None, pytest.param(32, marks=pytest.mark.slow)])
def test_torchao(group):
    ao = pytest.importorskip("torchao.quantization")
    model, ids = small_decoder("llama"), prompts(1, 5)
    ao.quantize_(model, ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(group) if group else ao.PerRow()))
    expected = model.generate(ids, max_new_tokens=10)
    config = braze.compile_config(fullgraph=True, options={"freeze": True, "fallback": False})
    with schedules() as found:
        actual = model.generate(ids, max_new_tokens=10, cache_implementation="static", compile_config=config)
    assert actual.tolist() == expected.tolist()
    assert prepared_buffers(found[0]) == []
    assert braze.metrics()[-1].scratch_bytes < model.model.layers[0].self_attn.k_proj.weight.numel() * 4


class Tied(nn.Module):
    """A linear layer, a product with weights that are stored the other way, and a table tied to a head."""

    def __init__(self):
        super().__init__()
        self.table, self.linear = nn.Embedding(2048, 256), nn.Linear(256, 256)
        self.sideways = nn.Parameter(torch.randn(256, 256) / 16)
        self.head = nn.Linear(256, 2048, bias=False)
        self.table.weight = self.head.weight

    def forward(self, ids):
        return self.head(self.linear(self.table(ids)).relu() @ self.sideways)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_command_quantizes_a_float_program(dtype, tmp_path):
    model, ids = Tied().to(dtype), prompts(2, 3)
    model.linear.weight[3] = 0
    torch.export.save(export(model, ids), tmp_path / "model.pt2")
    braze_command("compile", tmp_path / "model.pt2", "--quantize", "int8")
    for weight in (model.head.weight, model.linear.weight, model.sideways.t()):
        round_as_torchao(weight)
    assert_close(
        braze.load(tmp_path / "model.brz")(ids), model(ids), 1e-6 if dtype == torch.float32 else 1e-3
    )
    assert (tmp_path / "model.brz").stat().st_size < 1.3 * sum(x.numel() for x in model.parameters())


def test_what_cannot_be_quantized():
    model = nn.Linear(4, 4)
    model.weight[1, 1] = torch.inf
    program = export(model, torch.randn(2, 4))
    with pytest.raises(ValueError, match="not to 'int4'"):
        packaged(program, quantize="int4")
    with pytest.raises(ValueError, match="left out cannot be quantized"):
        packaged(program, quantize="int8", weights=False)
    with pytest.raises(ValueError, match='"weight" cannot be quantized: it has an infinity'):
        packaged(program, quantize="int8")


@pytest.mark.cpu_only
def test_a_gpu_reads_a_long_row_of_int8_in_one_kernel():
    weight = torch.randint(-128, 128, (512, 2048), dtype=torch.int8)
    with schedules("sm_90") as found:
        compile_whole(lambda x, w: nn.functional.linear(x, w.float()))(torch.randn(1, 2048), weight)
    assert [line for line in found[0] if line.startswith("loop")] == ["loop [512] sweeping [2048]"]

"""Real architectures, exported with dynamic sizes."""

import pytest
import torch
import transformers as hf
from torch import nn
from torch.export import Dim
from transformers.integrations import executorch

from exported import AUTO, both_tracers, check, load
from models import FAMILIES, assert_near
from support import assert_close

pytestmark = pytest.mark.cpu_only
slow = pytest.mark.slow
DECODER = {
    "vocab_size": 99,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
FORMS = ["loose", pytest.param("strict", marks=slow), pytest.param("decomposed", marks=slow)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "name", [name if name == "bert" else pytest.param(name, marks=slow) for name in FAMILIES]
)
@torch.no_grad()
def test_family(name, form):
    if (name, form) == ("gpt2", "decomposed"):
        pytest.skip("PyTorch's decomposition of attention gives strides that GPT-2 cannot view")
    family = FAMILIES[name]
    module = family.build_small()
    inputs = family.inputs(module.config, 2, 16)
    shapes = {
        key: [Dim.DYNAMIC] + [AUTO] * (x.dim() - 1) if torch.is_tensor(x) else None
        for key, x in inputs.items()
    }
    program = torch.export.export(module, (), inputs, dynamic_shapes=shapes, strict=form == "strict")
    model = load(program.run_decompositions() if form == "decomposed" else program)
    # Some releases of PyTorch guard on the remainders of an image's sizes.
    for batch, length in [(3, 9), (1, 21)] if name != "resnet" else [(3, 48), (1, 16)]:
        inputs = family.inputs(module.config, batch, length)
        actual, expected = next(iter(model(**inputs).values())), module(**inputs)[0]
        assert_near(actual, expected)
        assert actual.stride() == expected.stride()


@both_tracers
@torch.no_grad()
def test_static_cache_keeps_its_state(strict):
    config = hf.LlamaConfig(**DECODER, num_hidden_layers=2)
    module = hf.LlamaForCausalLM(config).eval()
    module.generation_config = hf.GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config={"batch_size": 1, "max_cache_len": 16}
    )
    tokens = torch.randint(99, (1, 8))
    expected = module(tokens, use_cache=False).logits
    length = Dim("length", max=15)
    shapes = {"input_ids": {1: length}, "cache_position": {0: length}}
    model = load(
        executorch.convert_and_export_with_cache(module, tokens[:, :3], torch.arange(3), shapes, strict)
    )
    for start, end in [(0, 5), (5, 6), (6, 7), (7, 8), (0, 2)]:
        logits = model(input_ids=tokens[:, start:end], cache_position=torch.arange(start, end))
        assert_close(logits, expected[:, start:end])


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=slow)], ids=str)
@torch.no_grad()
def test_mixture_of_experts(dtype):
    config = hf.MixtralConfig(**DECODER, num_local_experts=4, num_hidden_layers=1)
    experts = hf.MixtralModel(config).eval().layers[0].mlp.to(dtype)
    nn.init.normal_(experts.gate.weight)
    x, *others = ((50 * torch.randn(1, length, 32).to(dtype),) for length in (7, 1, 20))
    check(experts, *x, dynamic=({1: AUTO},), also=others)


@slow
def test_int8_weights_need_decomposing():
    quantization = pytest.importorskip("torchao.quantization")
    module, x = nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 8)), torch.randn(3, 32)
    quantization.quantize_(module, quantization.Int8WeightOnlyConfig(set_inductor_config=False))
    check(module, x, decompose=True)

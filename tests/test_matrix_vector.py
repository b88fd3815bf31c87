"""On a GPU a product of one or two rows shares a kernel with the norm before it and the maps after it."""

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

from decoders import prompts, small_decoder, with_cache
from descriptions import schedules, steps
from support import assert_close, check, compile_whole, needs_gpu

pytestmark = pytest.mark.usefixtures("no_gradients")


class Gated(nn.Module):
    def __init__(self, norm, width, outputs):
        super().__init__()
        self.norm, self.gate, self.up = norm(width), nn.Linear(width, outputs), nn.Linear(width, outputs)
        for parameter in self.norm.parameters():
            nn.init.normal_(parameter)

    def forward(self, x):
        x = self.norm(x)
        return F.silu(self.gate(x)) * self.up(x)


@pytest.mark.cpu_only
@pytest.mark.parametrize("norm", [nn.RMSNorm, nn.LayerNorm])
def test_the_norm_is_no_step_of_its_own(norm):
    with schedules("sm_90") as found:
        compile_whole(Gated(norm, 512, 300))(torch.randn(1, 512))
    assert steps(found[0]) == ["loop [300] sweeping [512]"]


@needs_gpu
@pytest.mark.parametrize(
    ("norm", "rows", "width", "outputs", "dtype"),
    [
        (nn.RMSNorm, 1, 2048, 4099, torch.bfloat16),
        (nn.LayerNorm, 1, 1200, 1001, torch.float32),
        (nn.LayerNorm, 2, 768, 2050, torch.float16),
        (nn.Identity, 1, 28672, 9, torch.bfloat16),
    ],
)
def test_a_gated_layer(norm, rows, width, outputs, dtype):
    check(Gated(norm, width, outputs).to("cuda", dtype), torch.randn(rows, width, device="cuda", dtype=dtype))


@needs_gpu
def test_weights_and_a_residual_that_change_in_place():
    def step(x, weights, residual):
        residual += F.linear(x, weights)
        weights *= 0.5
        return F.linear(x + residual.mean(), weights)

    check(step, *[torch.randn(shape, device="cuda") / 8 for shape in ((1, 512), (1500, 512), (1, 1500))])


@needs_gpu
@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma3_text", "gpt2"])
def test_a_step_of_a_wide_decoder(family):
    wide = (
        {"n_embd": 512}
        if family == "gpt2"
        else {"hidden_size": 512, "intermediate_size": 1040, "head_dim": 128}
    )
    model, ids = (
        small_decoder(family, vocab_size=1003, initializer_range=0.03, **wide).cuda(),
        prompts(1, 6).cuda(),
    )
    cache = with_cache(model, hf.StaticCache(config=model.config, max_cache_len=16))
    model(ids[:, :-1], **cache)
    assert_close(compile_whole(model.forward)(ids[:, -1:], **cache).logits, model(ids).logits[:, -1:])

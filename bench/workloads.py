"""Real architectures with seeded random weights, so nothing is downloaded.

Each builder takes `large` (the size used on a GPU) and returns a module and
its example inputs. The module returns one tensor.
"""

import torch
import transformers as hf
from torch import nn


class FirstOutput(nn.Module):
    """Turns a Hugging Face model into tensor in, tensor out."""

    def __init__(self, model, **fixed):
        super().__init__()
        self.model = model
        self.fixed = fixed

    def forward(self, x):
        return self.model(x, **self.fixed)[0]


class LanguageModelLoss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids, labels=ids, use_cache=False).loss


class NormGateSoftmax(nn.Module):
    """No matrix product: bound by memory traffic and exp."""

    def __init__(self, width):
        super().__init__()
        self.norm = nn.RMSNorm(width)

    def forward(self, x, residual):
        hidden = self.norm(x + residual)
        return (nn.functional.silu(hidden) * residual).softmax(-1)


def tokens(batch, length):
    return (torch.randint(0, 30000, (batch, length)),)


def images(large):
    return (torch.randn(32 if large else 1, 3, 224, 224),)


def mlp(large):
    layers = [nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)]
    return nn.Sequential(*layers), (torch.randn(8, 64),)


def norm_gate(large):
    shape = (16384 if large else 2048, 4096)
    return NormGateSoftmax(4096), (torch.randn(shape), torch.randn(shape))


def minilm(large):
    config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    return FirstOutput(hf.BertModel(config)), tokens(1, 32)


def bert(large):
    return FirstOutput(hf.BertModel(hf.BertConfig())), tokens(32 if large else 1, 128)


def gpt2(large):
    model = hf.GPT2LMHeadModel(hf.GPT2Config())
    return FirstOutput(model, use_cache=False), tokens(8, 512) if large else tokens(1, 64)


def vit(large):
    return FirstOutput(hf.ViTModel(hf.ViTConfig())), images(large)


def resnet50(large):
    return FirstOutput(hf.ResNetForImageClassification(hf.ResNetConfig())), images(large)


def mobilenet_v2(large):
    config = hf.MobileNetV2Config(initializer_range=0.1)
    return FirstOutput(hf.MobileNetV2ForImageClassification(config)), images(large)


def gpt2_train(large):
    """Timed as forward plus backward."""
    size = {} if large else {"n_layer": 4, "n_embd": 256, "n_head": 4}
    config = hf.GPT2Config(resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, **size)
    model = LanguageModelLoss(hf.GPT2LMHeadModel(config))
    return model, tokens(8, 1024) if large else tokens(2, 128)


def decoder(large):
    """Timed as greedy generation with a static cache: Llama-3.2-1B's shape, or SmolLM2-135M's."""
    if large:
        size = dict(
            vocab_size=128256,
            hidden_size=2048,
            intermediate_size=8192,
            num_hidden_layers=16,
            num_attention_heads=32,
            num_key_value_heads=8,
        )
    else:
        size = dict(
            vocab_size=49152,
            hidden_size=576,
            intermediate_size=1536,
            num_hidden_layers=30,
            num_attention_heads=9,
            num_key_value_heads=3,
        )
    return hf.LlamaForCausalLM(hf.LlamaConfig(tie_word_embeddings=True, **size)), tokens(1, 32)


INFERENCE = [mlp, norm_gate, minilm, bert, gpt2, vit, resnet50, mobilenet_v2]
WORKLOADS = {builder.__name__: builder for builder in [*INFERENCE, gpt2_train, decoder]}


def build(name, device="cpu"):
    """float32 on the CPU, bfloat16 on a GPU."""
    torch.manual_seed(0)
    large = device != "cpu"
    dtype = torch.bfloat16 if large else torch.float32
    with torch.device(device):
        model, inputs = WORKLOADS[name](large)
    inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)
    return model.to(dtype).train(name.endswith("_train")), inputs

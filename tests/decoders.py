"""Small language models of each family."""

import inspect

import torch
import transformers as hf

from support import default_device

SMALL = {
    "vocab_size": 211,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
HALF_SLIDING = {
    "num_hidden_layers": 2,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"],
}
CONFIGS = {
    "llama": SMALL,
    "mistral": SMALL | {"sliding_window": 8},
    "qwen2": SMALL,
    "qwen3": SMALL,
    "gemma": SMALL | {"num_key_value_heads": 1},
    "gemma3_text": SMALL | HALF_SLIDING,
    "gpt2": {"vocab_size": 211, "n_embd": 64, "n_layer": 1, "n_head": 4},
}
CHECKPOINTS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]


def small_decoder(family, **changes):
    """Its weights are large enough, and untied, for each token to depend on all before it."""
    special = {"bos_token_id": 0, "eos_token_id": None, "pad_token_id": 0}
    settings = CONFIGS[family] | special | {"initializer_range": 0.2, "tie_word_embeddings": False} | changes
    return hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(family, **settings)).eval()


def with_cache(model, cache):
    """The keyword that this release of transformers has for it."""
    return {"cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values": cache}


def prompts(batch, length):
    return torch.randint(1, 211, (batch, length))


def pretrained(name):
    """The model, and a batch of one prompt for it."""
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(default_device())
    return model, [hf.AutoTokenizer.from_pretrained(name).encode("The best thing about a compiler is")]

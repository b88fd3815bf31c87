"""Small language models of each family, and a look at what the compiler makes of a graph."""

import contextlib
import inspect

import pytest
import torch
import transformers as hf

from braze import _native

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


@contextlib.contextmanager
def schedules(target=None):
    """Yields a list that gets the lines of each graph's schedule, on its own device or for `target`."""
    found, compile_graph = [], _native.graph_compile

    def spy(graph, origins, fallback, own_target, *rest):
        text = _native.graph_describe(graph, origins, _native.FORM_SCHEDULE, target or own_target, False)
        found.append(text.decode().splitlines())
        return compile_graph(graph, origins, fallback, own_target, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_native, "graph_compile", spy)
        yield found


def steps(schedule):
    return [line for line in schedule if not line.startswith((" ", "buffer", "prepare"))]


def prepared_buffers(schedule):
    return [line for line in schedule if line.startswith("buffer") and " prepared " in line]

"""Hugging Face model families: checkpoints, a small configuration, and inputs of any size for each."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers as hf

from support import assert_close, compile_whole

# Batch size and length. The second makes Dynamo switch to dynamic sizes; a batch of one gets its own graph.
SIZES = [(2, 16), (3, 37), (5, 9), (1, 70)]


def tokens(config, batch, length):
    return torch.randint(config.vocab_size, (batch, length))


def text(config, batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length - length // 4 :] = 0
    return {"input_ids": tokens(config, batch, length), "attention_mask": mask}


def prompt(config, batch, length):
    return text(config, batch, length) | {"use_cache": False}


def translation(config, batch, length):
    return prompt(config, batch, length) | {"decoder_input_ids": tokens(config, batch, length // 2)}


def speech(config, batch, length):
    features = torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions)
    return {
        "input_features": features,
        "decoder_input_ids": tokens(config, batch, length),
        "use_cache": False,
    }


def any_image(config, batch, length):
    return {"pixel_values": torch.randn(batch, 3, 64 + 2 * length, 160 - length)}


def square_image(config, batch, length):
    return {"pixel_values": torch.randn(batch, 3, config.image_size, config.image_size)}


@dataclass
class Family:
    model: type
    inputs: Callable
    checkpoints: list[str]
    small: dict

    def build_small(self):
        return self.model(self.model.config_class(**self.small)).eval()


ENCODER = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 72}
FAMILIES = {
    "bert": Family(
        hf.BertModel,
        text,
        ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"],
        ENCODER | {"vocab_size": 99},
    ),
    "gpt2": Family(
        hf.GPT2LMHeadModel,
        prompt,
        ["openai-community/gpt2"],
        {"n_embd": 48, "n_layer": 2, "n_head": 3, "vocab_size": 99, "bos_token_id": 0, "eos_token_id": 0},
    ),
    "t5": Family(
        hf.T5ForConditionalGeneration,
        translation,
        ["google-t5/t5-small"],
        {"d_model": 48, "d_kv": 16, "d_ff": 72, "num_layers": 1, "num_heads": 3, "vocab_size": 99},
    ),
    "whisper": Family(
        hf.WhisperForConditionalGeneration,
        speech,
        ["openai/whisper-tiny"],
        {"d_model": 48, "max_source_positions": 30}
        | {
            f"{side}_{key}": n
            for side in ("encoder", "decoder")
            for key, n in (("layers", 1), ("ffn_dim", 72))
        },
    ),
    "resnet": Family(
        hf.ResNetForImageClassification,
        any_image,
        ["microsoft/resnet-50"],
        {"embedding_size": 16, "hidden_sizes": [24, 40], "depths": [1, 2]},
    ),
    "vit": Family(
        hf.ViTForImageClassification,
        square_image,
        ["google/vit-base-patch16-224"],
        ENCODER | {"image_size": 32, "patch_size": 8},
    ),
}
CHECKPOINTS = {name: family for family in FAMILIES.values() for name in family.checkpoints}


def assert_near(actual, expected):
    """Rounding errors scale with a layer's largest values, so that is what the tolerance is relative to."""
    scale = expected.abs().max()
    assert_close(actual / scale, expected / scale, 2e-5)


@torch.no_grad()
def assert_matches_eager(family, model, sizes, **options):
    compiled = compile_whole(model, **options)
    for batch, length in sizes:
        inputs = family.inputs(model.config, batch, length)
        actual, expected = compiled(**inputs)[0], model(**inputs)[0]
        assert_near(actual, expected)
        assert actual.stride() == expected.stride()

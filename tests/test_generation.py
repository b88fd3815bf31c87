"""transformers' static cache under torch.compile: the tokens, and what a decode step costs."""

import copy

import pytest
import torch
import transformers as hf

import braze
from decoders import CHECKPOINTS, pretrained, prompts, small_decoder, with_cache
from descriptions import schedules, steps
from support import assert_close

pytestmark = pytest.mark.usefixtures("no_gradients")


def assert_generates_as_eager(model, ids, new_tokens, **inputs):
    config = braze.compile_config(fullgraph=True, options={"fallback": False})
    inputs |= {"max_new_tokens": new_tokens, "do_sample": False}
    actual = model.generate(ids, cache_implementation="static", compile_config=config, **inputs)
    assert actual.tolist() == model.generate(ids, **inputs).tolist()


def test_left_padded_batches_and_new_caches_share_one_graph(graphs):
    model = small_decoder("llama")
    for padding in (4, 2):
        mask = torch.ones(3, 7, dtype=torch.int64)
        mask[0, :padding] = mask[2, :1] = 0
        assert_generates_as_eager(model, prompts(3, 7) * mask, 10, attention_mask=mask)
    assert len(graphs()) == 1


def test_a_sliding_window_before_and_after_it_fills(graphs):
    assert_generates_as_eager(small_decoder("mistral"), prompts(1, 4), 14)
    assert 2 <= len(graphs()) <= 3


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen2", "qwen3", "gemma", "gemma3_text", "gpt2"])
def test_family(family, graphs):
    model = small_decoder(family)
    assert_generates_as_eager(model, prompts(1, 5), 12)
    assert_generates_as_eager(model, prompts(2, 9), 20)
    assert graphs()


@pytest.mark.checkpoints
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoint(name):
    model, ids = pretrained(name)
    assert_generates_as_eager(model, torch.tensor(ids), 32)


def test_compile_config_checks_its_options():
    assert braze.compile_config() == braze.compile_config()
    with pytest.raises(ValueError, match="unknown Braze option 'frozen'"):
        braze.compile_config(options={"frozen": True})


def test_a_decode_step_copies_no_cache_and_takes_few_steps(graphs):
    layers, length = 2, 4096
    model = small_decoder("llama", num_hidden_layers=layers)
    cache = hf.StaticCache(config=model.config, max_cache_len=length)
    model(prompts(1, 5), **with_cache(model, cache))
    twin = copy.deepcopy(cache)
    compiled = torch.compile(model.forward, backend="braze", mode="reduce-overhead", fullgraph=True)
    with schedules("sm_90") as found:
        for token in prompts(3, 1).view(3, 1, 1):
            actual = compiled(token, **with_cache(model, cache)).logits
            assert_close(actual, model(token, **with_cache(model, twin)).logits)
    assert_close([(x.keys, x.values) for x in cache.layers], [(x.keys, x.values) for x in twin.layers])
    (record,) = graphs()
    assert record.scratch_bytes < cache.layers[0].keys.nbytes / 8
    assert record.kernels <= 11 * layers + 6
    # Two norms, four products, the rotary embedding with the cache updates, and attention in two parts.
    assert len(steps(found[0])) <= 9 * layers + 6

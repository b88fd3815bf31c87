"""Whole models in training."""

import copy

import pytest
import torch
import transformers as hf
from torch._dynamo.utils import same

from models import ENCODER
from support import compile_whole, kept_bytes

VOCABULARY = 99
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def gpt2(dropout=0.0):
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    sizes = {"n_embd": 48, "n_layer": 2, "n_head": 2, "n_positions": 32, "vocab_size": VOCABULARY}
    return hf.GPT2LMHeadModel(
        hf.GPT2Config(**sizes, **rates, bos_token_id=0, eos_token_id=0, use_cache=False)
    )


def text():
    ids, mask = torch.randint(VOCABULARY, (3, 24)), torch.ones(3, 24, dtype=torch.int64)
    mask[-1, 17:] = 0
    return {"input_ids": ids, "attention_mask": mask}


def images():
    return {"pixel_values": torch.randn(4, 3, 64, 64)}


TEXT = ENCODER | {"vocab_size": VOCABULARY}
RESNET_18 = {
    "layer_type": "basic",
    "depths": [2, 2, 2, 2],
    "embedding_size": 8,
    "hidden_sizes": [8, 16, 32, 64],
}
MODELS = {
    "gpt2": (gpt2, text),
    "bert": (lambda: hf.BertForMaskedLM(hf.BertConfig(**TEXT, **NO_DROPOUT)), text),
    "llama": (
        lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT, num_key_value_heads=1, use_cache=False)),
        text,
    ),
    "resnet18": (
        lambda: hf.ResNetForImageClassification(hf.ResNetConfig(**RESNET_18, num_labels=10)),
        images,
    ),
    "vit": (
        lambda: hf.ViTForImageClassification(hf.ViTConfig(**ENCODER, image_size=64, num_labels=10)),
        images,
    ),
}


def loss_of(model, inputs, labels):
    return torch.nn.functional.cross_entropy(model(**inputs).logits.flatten(0, -2), labels.flatten())


def problem(name):
    make, make_inputs = MODELS[name]
    inputs = make_inputs()
    return make().train(), inputs, inputs.get("input_ids", torch.arange(4))


def gradients(fn, model, inputs, labels):
    loss = fn(model, inputs, labels)
    return [loss, *torch.autograd.grad(loss, list(model.parameters())), *model.buffers()]


@pytest.mark.parametrize(
    "name", [name if name == "gpt2" else pytest.param(name, marks=pytest.mark.slow) for name in MODELS]
)
def test_gradients_are_as_near_to_float64_as_eagers(name):
    model, inputs, labels = problem(name)
    wide = {key: x.double() if x.is_floating_point() else x for key, x in inputs.items()}
    exact = gradients(loss_of, copy.deepcopy(model).double(), wide, labels)
    expected = gradients(loss_of, copy.deepcopy(model), inputs, labels)
    actual = gradients(compile_whole(loss_of), model, inputs, labels)
    assert [x.shape for x in actual] == [x.shape for x in expected]
    assert same(expected, actual, exact, tol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_no_more_is_kept_than_by_inductor(name):
    """Only Inductor's choice is wanted, so its graphs are run as they are instead of being compiled."""
    model, inputs, labels = problem(name)
    ours = kept_bytes(lambda: compile_whole(loss_of)(model, inputs, labels), model)
    torch.compiler.reset()

    def partition_as_inductor(module, examples):
        from torch._inductor.compile_fx import compile_fx

        def run_as_it_is(graph, *_args, **_kwargs):
            def run(args):
                return graph(*args)

            run._boxed_call = True
            return run

        return compile_fx(module, examples, inner_compile=run_as_it_is)

    with torch._inductor.config.patch(force_disable_caches=True):
        theirs = kept_bytes(
            lambda: torch.compile(loss_of, backend=partition_as_inductor)(model, inputs, labels), model
        )
    print(name, ours, theirs)
    assert ours <= theirs


def final_loss(model, steps, **options):
    """Each token of this language is one of four that its predecessor allows, so the least loss is log 4."""
    torch.compiler.reset()
    torch.manual_seed(1)
    allowed, step = torch.randint(VOCABULARY, (VOCABULARY, 4)), compile_whole(loss_of, **options)
    tokens = [torch.randint(VOCABULARY, (steps, 16))]
    while len(tokens) <= 32:
        tokens.append(allowed[tokens[-1], torch.randint(4, (steps, 16))])
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=3e-3), []
    for batch in torch.stack(tokens, -1):
        optimizer.zero_grad()
        losses.append(step(model, {"input_ids": batch[:, :-1].contiguous()}, batch[:, 1:].contiguous()))
        losses[-1].backward()
        optimizer.step()
    return torch.stack(losses[-20:]).mean().item()


@pytest.mark.slow
def test_a_small_gpt_learns_as_well_with_fp8(graphs):
    model = gpt2().train()
    exact = final_loss(copy.deepcopy(model), 300)
    quantized = final_loss(
        model, 300, activation_quantization={"size_in_mb": 0, "allowed_dtypes": "torch.float32"}
    )
    print(exact, quantized, graphs()[-2].saved_bytes / graphs()[0].saved_bytes)
    assert exact < 1.6
    assert quantized == pytest.approx(exact, rel=0.02)
    assert graphs()[-2].saved_bytes <= 0.3 * graphs()[0].saved_bytes


@pytest.mark.slow
def test_a_small_gpt_learns_with_dropout_and_checkpoints():
    model = gpt2(dropout=0.1).train()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    assert final_loss(model, 300) < 1.8

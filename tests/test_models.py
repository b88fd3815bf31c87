"""Small random models of real families, with no fallback."""

import pytest
import torch

from models import FAMILIES, SIZES, assert_matches_eager
from support import assert_close, compile_whole


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=pytest.mark.slow) if x in ("t5", "whisper") else x for x in FAMILIES]
)
def test_frozen_with_changing_sizes(name):
    assert_matches_eager(FAMILIES[name], FAMILIES[name].build_small(), SIZES[:3], freeze=True)


@pytest.mark.parametrize("name", FAMILIES)
def test_live_weights(name):
    assert_matches_eager(FAMILIES[name], FAMILIES[name].build_small(), SIZES[3:])


@pytest.mark.parametrize("name", ["gpt2", "resnet"])
def test_gradients(name):
    family = FAMILIES[name]
    model = family.build_small()
    inputs = family.inputs(model.config, 2, 12)

    def gradients(fn):
        return torch.autograd.grad(fn(**inputs).logits.square().mean(), list(model.parameters()))

    assert_close(gradients(compile_whole(model, fallback=True)), gradients(model))

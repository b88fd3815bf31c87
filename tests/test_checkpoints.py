"""Pretrained models, with no fallback. `make test-checkpoints` runs these."""

import pytest

from models import CHECKPOINTS, SIZES, assert_matches_eager


@pytest.mark.checkpoints
@pytest.mark.parametrize("freeze", [True, False], ids=["frozen", "live"])
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoint(name, freeze):
    family = CHECKPOINTS[name]
    assert_matches_eager(family, family.model.from_pretrained(name).eval(), SIZES, freeze=freeze)

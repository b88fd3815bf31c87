"""Models as packages, from Python and from the command line. `make test-checkpoints` has the real ones."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.export import Dim

import braze
from models import CHECKPOINTS, FAMILIES, SIZES, assert_near
from packages import EXAMPLE, braze_command, cmake_build, export, run_program

pytestmark = pytest.mark.cpu_only


def export_for_any_size(family, model):
    inputs = family.inputs(model.config, *SIZES[0])
    shapes = {
        name: [Dim.AUTO] * x.dim() if isinstance(x, torch.Tensor) else None for name, x in inputs.items()
    }
    return export(model, **inputs, dynamic_shapes=shapes)


@torch.no_grad()
def assert_packages_match_eager(family, model, folder):
    program = export_for_any_size(family, model)
    loaded = braze.load(braze.package(program, folder / "python.brz"))
    for size in SIZES:
        inputs = family.inputs(model.config, *size)
        actual, expected = loaded(**inputs), model(**inputs)
        assert (type(actual), list(actual)) == (type(expected), list(expected))
        assert_near(actual[0], expected[0])

    torch.export.save(program, folder / "model.pt2")
    save_file(
        {name: x for name, x in inputs.items() if isinstance(x, torch.Tensor)}, folder / "in.safetensors"
    )
    braze_command("compile", "model.pt2", "-o", "model.brz", cwd=folder)
    braze_command("run", "model.brz", "in.safetensors", "-o", "out.safetensors", cwd=folder)
    assert_near(load_file(folder / "out.safetensors")[next(iter(expected))], expected[0])
    return inputs, expected[0]


@pytest.mark.slow
def test_a_small_transformer(tmp_path):
    family = FAMILIES["bert"]
    assert_packages_match_eager(family, family.build_small(), tmp_path)


@pytest.mark.checkpoints
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoint(name, tmp_path):
    family = CHECKPOINTS[name]
    inputs, expected = assert_packages_match_eager(
        family, family.model.from_pretrained(name).eval(), tmp_path
    )
    if "MiniLM" in name:
        for key, value in inputs.items():
            np.save(tmp_path / key, value.numpy())
        example = cmake_build(EXAMPLE, tmp_path / "build") / "run_package"
        run_program(example, "model.brz", "out.npy", *(f"{key}.npy" for key in inputs), cwd=tmp_path)
        assert_near(torch.from_numpy(np.load(tmp_path / "out.npy")), expected)
    # Each is hundreds of megabytes, and pytest keeps its folders.
    for path in [*tmp_path.glob("*.brz"), tmp_path / "model.pt2"]:
        path.unlink()

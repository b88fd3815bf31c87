"""Packages for GPUs: built anywhere, and run with or without PyTorch."""

import copy
import io
import json

import numpy as np
import pytest
import torch

import braze
from models import FAMILIES
from packages import braze_command, export, export_mlp, mlp, run_without_torch
from support import assert_close, needs_gpu


@pytest.fixture(autouse=True)
def made_on_the_cpu():
    with torch.device("cpu"):
        yield


def test_gpu_targets_build_from_a_cpu_program_without_a_gpu(tmp_path):
    path = braze.package(export_mlp(mlp()), tmp_path / "model.brz", targets=["sm_75", "sm_90"])
    (method,) = json.loads(braze_command("inspect", path, "--json"))["methods"]
    assert [program["target"] for program in method["programs"]] == ["sm_75", "sm_90"]
    if not torch.cuda.is_available():
        with pytest.raises(RuntimeError, match=r"sm_75.*sm_90"):
            braze.load(path)


def this_gpu():
    return "sm_{}{}".format(*torch.cuda.get_device_capability())


@needs_gpu
def test_a_transformer_runs_with_no_torch_in_the_process(tmp_path):
    family = FAMILIES["bert"]
    model = family.build_small().requires_grad_(False)
    inputs, path = family.inputs(model.config, 2, 16), tmp_path / "model.brz"
    braze.package(export(model, **inputs), path, targets=["portable", this_gpu()])
    for name, value in inputs.items():
        np.save(tmp_path / name, value.numpy())
    script = """
import braze, numpy as np
model = braze.load(sys.argv[1] + "/model.brz")
inputs = {name: np.load(f"{sys.argv[1]}/{name}.npy") for name in ("input_ids", "attention_mask")}
np.save(sys.argv[1] + "/python.npy", model(**inputs).last_hidden_state)
print(model.target, "libtorch" in open("/proc/self/maps").read())
"""
    assert run_without_torch(script, tmp_path).split() == [this_gpu(), "False"]
    words = [f"{name}.npy" for name in inputs]
    braze_command(
        "run", path, *words, "-d", "cuda", "-s", "last_hidden_state", "-o", "command.npy", cwd=tmp_path
    )
    for name in ("python.npy", "command.npy"):
        assert_close(torch.from_numpy(np.load(tmp_path / name)), model(**inputs).last_hidden_state)


@needs_gpu
def test_methods_for_different_devices_and_outputs_that_follow_the_inputs():
    eager, x = mlp(), torch.randn(4, 6)
    programs = {"cpu": export_mlp(eager), "gpu": export(copy.deepcopy(eager).cuda(), x.cuda())}
    buffer = braze.package(programs, io.BytesIO())
    on_cpu, on_gpu = braze.load(buffer, "cpu"), braze.load(buffer, "gpu")
    assert on_gpu.target == this_gpu()
    assert_close([on_cpu(x), on_gpu(x), on_gpu(x.cuda())], [eager(x), eager(x), eager(x).cuda()])
    with pytest.raises(ValueError, match=r"input. is on cuda:0.*CPU"):
        on_cpu(x.cuda())


@needs_gpu
def test_calls_run_on_the_current_stream():
    eager, x = mlp().cuda(), torch.zeros(4, 6, device="cuda")
    model = braze.load(braze.package(export(eager, x), io.BytesIO()))
    model(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        x += 1
        result = model(x) + 0
    torch.cuda.synchronize()
    assert_close(result, eager(x))

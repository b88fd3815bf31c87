"""Metrics, profiles and accuracy checks of packages."""

import io
import json
import subprocess

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

import braze
from packages import COMMAND, braze_command, export

pytestmark = pytest.mark.cpu_only

X = np.linspace(-1, 1, 4 * 16, dtype="f4").reshape(4, 16)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)
        self.second.weight = self.first.weight

    def forward(self, x):
        scores = self.second(self.first(x).tanh())
        return {"scores": scores, "best": scores.argmax(-1)}


@pytest.fixture(scope="module")
def model():
    return Tied().requires_grad_(False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("debugging")
    torch.export.save(export(model, torch.tensor(X)), folder / "model.pt2")
    np.save(folder / "x.npy", X)
    braze_command("compile", folder / "model.pt2", "--metrics", folder / "metrics.jsonl")
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def records(text):
    return [braze.Metrics(**json.loads(line)) for line in text.splitlines()]


def test_metrics_are_those_of_python(folder, model, graphs):
    first, *_, last = cold = records((folder / "metrics.jsonl").read_text())
    assert (first.co_name, first.param_count, first.param_bytes) == ("model", 3, 4 * (16 * 16 + 32))
    assert next(iter(first.phase_seconds)) == "read" and list(last.phase_seconds)[-1] == "write"
    assert first.total_seconds == pytest.approx(sum(first.phase_seconds.values()))
    assert first.kernels and first.cache_miss_reason and json.loads(first.options)["weights"]
    warm = records(braze_command("compile", "model.pt2", "--metrics", "-"))
    assert all(record.cache_hit for record in warm)
    braze.package(export(model, torch.tensor(X)), io.BytesIO())
    assert [(x.kernels, x.peak_bytes) for x in graphs()] == [(x.kernels, x.peak_bytes) for x in cold]


def test_metrics_of_a_failure(folder):
    braze_command("compile", "missing\udcff.pt2", "--metrics", "failed.jsonl", status=1, errors="replace")
    (record,) = records((folder / "failed.jsonl").read_text())
    assert record.fail_type == "BRAZE_IO_FAILED" and "missing?.pt2" in record.fail_reason
    assert "also an input" in braze_command("compile", "model.pt2", "--metrics", "model.pt2", status=1)
    package = (folder / "model.brz").read_bytes()
    assert "cannot both be" in braze_command("compile", "model.pt2", "--metrics", "./model.brz", status=2)
    assert (folder / "model.brz").read_bytes() == package
    braze_command("compile", "model.pt2", "--metrics", "new.brz", "-o", "new.brz", status=2)
    assert not (folder / "new.brz").exists()


def test_profile(short_profiles):
    table = braze_command("bench", "model.brz", "--calls", "3", "--profile")
    assert "GFLOP/s" in table and "matmul [4, 16] [16, 16]: linear, tanh" in table
    (program,) = json.loads(braze_command("bench", "model.brz", "--calls", "3", "--profile", "--json"))[
        "programs"
    ]
    steps = [step for step in program["steps"] if not step["prepare"]]
    assert program["runs"] == 3 and all(step["seconds"] > 0 < step["ceiling_gbps"] for step in steps)
    assert [x.flops for x in braze.profile(braze.load("model.brz"), X).steps] == [x["flops"] for x in steps]


def verdicts(*words):
    done = subprocess.run([COMMAND, "run", "model.brz", "x.npy", *words], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_expect(model):
    eager = {name: x.numpy() for name, x in model(torch.tensor(X)).items()}
    save_file(eager, "eager.safetensors")
    assert verdicts("--expect", "eager.safetensors") == (0, "scores: ok\nbest: ok\n")

    # A noisy expectation fails, unless float64 shows that the noise is its own.
    np.save("noisy.npy", eager["scores"] + np.float32(0.01))
    np.save("exact.npy", eager["scores"].astype("f8"))
    status, text = verdicts("--expect", "noisy.npy")
    assert status == 1 and "scores: 64 of 64 elements differ" in text and "best: not checked" in text
    assert verdicts("--expect", "noisy.npy", "--float64", "exact.npy")[0] == 0
    assert verdicts("--expect", "noisy.npy", "--tolerance", "0.02")[0] == 0

    save_file({"best": eager["best"][None]}, "shape.safetensors")
    assert "the sizes are [4] instead of [1, 4]" in verdicts("--expect", "shape.safetensors")[1]


def test_expect_refuses_what_it_cannot_check():
    save_file({"logits": X}, "other.safetensors")
    save_file({}, "empty.safetensors")
    for words, message in (
        (("--expect", "other.safetensors"), "'logits', which is not among the outputs"),
        (("--expect", "empty.safetensors"), "holds no tensor"),
        (("--expect", "x.npy") * 3, "one file too many"),
        (("--expect", "x.npy", "--float64", "x.npy"), "must be float64"),
        (("--expect", "other.safetensors", "-o", "other.safetensors"), "also an input"),
        (("--float64", "x.npy"), "need --expect"),
    ):
        status, text = verdicts(*words)
        assert status and message in text, words

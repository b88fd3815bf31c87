"""Packages under a weight budget: streamed from their file on the CPU, and from pinned memory to a GPU."""

import copy
import os
import re
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import braze
from packages import braze_command, export, run_without_torch
from support import assert_close

WIDTH, LAYERS = 512, 24
LAYER_BYTES = 4 * WIDTH * WIDTH


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """A model, an input, and the bytes of its package."""
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)) for _ in range(LAYERS)]
    model, x = nn.Sequential(*blocks).requires_grad_(False), torch.randn(16, WIDTH)
    program = export(model, x, dynamic_shapes=({0: torch.export.Dim("rows", max=64)},))
    path = tmp_path_factory.mktemp("stack") / "model.brz"
    braze.package(program, path)
    return model, x, path.read_bytes()


@pytest.fixture
def path(stack, tmp_path):
    (tmp_path / "model.brz").write_bytes(stack[2])
    return tmp_path / "model.brz"


def test_any_budget_gives_the_same_result(stack, path):
    model, x, content = stack
    for source, budget in (path, "1.1MiB"), (path, 6 * LAYER_BYTES), (path, "1GiB"), (content, "4MiB"):
        loaded = braze.load(source, weight_budget=budget)
        for rows in (16, 1, 16, 5):
            assert_close(loaded(x[:rows]), model(x[:rows]))


def test_a_small_budget_names_the_smallest_that_works(stack, path):
    with pytest.raises(ValueError, match="smallest that works") as error:
        braze.load(path, weight_budget=0)
    smallest = int(re.search(r"\d+", str(error.value))[0])
    with pytest.raises(ValueError, match=str(smallest)):
        braze.load(path, weight_budget=smallest - 1)
    assert_close(braze.load(path, weight_budget=smallest)(stack[1]), stack[0](stack[1]))


def test_new_weights_and_clones_keep_apart(stack, path):
    model, x, _ = stack
    loaded, changed = braze.load(path, weight_budget="4MiB"), copy.deepcopy(model)
    loaded(x)
    clone = copy.deepcopy(loaded)
    for name, borrow in ("0.0.weight", False), ("7.0.weight", True), ("0.0.weight", False):
        weight = changed.get_parameter(name).normal_(std=0.05)
        loaded.load_weights({name: weight}, strict=False, borrow=borrow)
        assert_close(loaded(x), changed(x))
    assert_close(clone(x), model(x))


def test_the_command_takes_a_budget(stack, path, tmp_path):
    model, x, _ = stack
    np.save(tmp_path / "x.npy", x.cpu().numpy())
    words = "run", path, tmp_path / "x.npy", "-o", tmp_path / "y.npy", "--weight-budget"
    braze_command(*words, "4MiB")
    assert_close(torch.from_numpy(np.load(tmp_path / "y.npy")), model(x).cpu())
    assert "smallest that works" in braze_command(*words, "1000", status=1)
    assert "number of bytes" in braze_command(*words, "much", status=2)


@pytest.mark.cpu_only
def test_the_process_grows_by_the_budget_and_a_fork_streams_too(path):
    script = """
import os, re, sys, braze, numpy
def resident():
    return 1024 * int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1])
x, before = numpy.ones((16, 512), "float32"), resident()
model = braze.load(sys.argv[1], weight_budget="4MiB", threads=1)
results = [model(x) for _ in range(3)]
print(resident() - before)
if not os.fork():
    os._exit(not all((model(x) == results[0]).all() for _ in range(2)))
assert os.wait()[1] == 0
"""
    assert int(run_without_torch(script, path)) < LAYERS * LAYER_BYTES / 2


def overwrite(path):
    with open(path, "r+b") as file:
        file.seek(LAYERS * LAYER_BYTES // 2)
        file.write(b"different")


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("harm", "cause"),
    [(os.unlink, "deleted"), (lambda path: os.truncate(path, 4096), "cut short"), (overwrite, "written to")],
)
def test_a_file_that_changes_is_an_error(stack, path, harm, cause):
    os.utime(path, (0, 0))
    loaded = braze.load(path, weight_budget="4MiB")
    loaded(stack[1])
    harm(path)
    for attempt in (lambda: loaded(stack[1]), lambda: loaded(stack[1]), lambda: copy.deepcopy(loaded)):
        with pytest.raises(OSError, match=cause):
            attempt()


@pytest.mark.cpu_only
def test_a_damaged_or_compressed_file_is_refused(path, tmp_path):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "again.brz", "w") as again:
        for name in source.namelist():
            again.writestr(name, source.read(name), zipfile.ZIP_DEFLATED, compresslevel=0)
    with pytest.raises(RuntimeError, match="zipped again"):
        braze.load(tmp_path / "again.brz", weight_budget="4MiB")
    overwrite(path)
    with pytest.raises(ValueError, match="checksum"):
        braze.load(path, weight_budget="4MiB")

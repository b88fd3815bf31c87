"""The .brz file as other programs and later releases see it."""

import copy
import io
import json
import zipfile

import pytest
import torch
from torch import nn

import braze
from packages import export, export_mlp, mlp
from stored_packages import FOLDER, Stored, example


@pytest.mark.parametrize("version", [1])
def test_a_stored_package_still_runs(version):
    model, eager = braze.load(FOLDER / f"version_{version}.brz"), Stored().requires_grad_(False)
    assert model.metadata == {"title": "café"}
    for length in 5, 33:
        torch.testing.assert_close(model(example(length), keep=3), eager(example(length), keep=3))
    model.load_weights(copy.deepcopy(eager).state_dict() | {"weight": eager.weight}, borrow=True)
    eager.weight *= 2
    torch.testing.assert_close(model(example(2), keep=3), eager(example(2), keep=3))
    with pytest.raises(ValueError, match="to 40"):
        model(example(41), keep=3)
    with pytest.raises(IndexError):
        model((example(5) + 10).cpu().numpy(), keep=3)


def test_it_is_an_ordinary_zip():
    eager = mlp()
    with zipfile.ZipFile(braze.package(export_mlp(eager), io.BytesIO())) as archive:
        assert archive.testzip() is None
        manifest = json.loads(archive.read("manifest.json"))
        for weight in manifest["methods"][0]["weights"]:
            stored = archive.read(manifest["storages"][weight["storage"]]["entry"])
            assert stored == eager.state_dict()[weight["name"]].cpu().numpy().tobytes()


@pytest.mark.slow
@pytest.mark.cpu_only
def test_weights_past_four_gigabytes(tmp_path):
    rows = 2**22 + 5
    table = torch.arange(rows, dtype=torch.float32)[:, None].repeat(1, 256)
    eager = nn.Sequential(nn.Embedding.from_pretrained(table), nn.Linear(256, 3)).requires_grad_(False)
    ids = torch.tensor([0, 7, rows - 1])
    path = braze.package(export(eager, ids), tmp_path / "large.brz")
    with zipfile.ZipFile(path) as archive:
        assert max(entry.header_offset for entry in archive.infolist()) > 2**32
        assert json.loads(archive.read("manifest.json"))["storages"][0]["bytes"] > 2**32
    torch.testing.assert_close(braze.load(path)(ids), eager(ids), rtol=1e-4, atol=1e-4)
    path.unlink()

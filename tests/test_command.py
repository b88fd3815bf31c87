"""The `braze` command."""

import json
import os
import pty
import subprocess
import zipfile

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from torch import nn
from torch.export import Dim

from packages import COMMAND, braze_command, export

pytestmark = pytest.mark.cpu_only


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(9, 4), nn.Linear(4, 2)

    def forward(self, ids, offset, *, negate):
        scores = self.head(self.table(ids) + offset)
        return {"scores": -scores if negate else scores, "best": scores.argmax(-1)}


IDS, OFFSET = np.array([[1, 8, 3], [0, 2, 2]]), np.arange(12, dtype="f4").reshape(3, 4) / 7


@pytest.fixture(scope="module")
def eager():
    return Scorer().requires_grad_(False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, eager):
    """Holds model.pt2, model.brz and the inputs."""
    folder = tmp_path_factory.mktemp("command") / "mod\u00e8les = tout"
    folder.mkdir()
    shapes = {"ids": {0: Dim("batch", max=30)}, "offset": None, "negate": None}
    program = export(eager, torch.tensor(IDS), torch.tensor(OFFSET), negate=True, dynamic_shapes=shapes)
    torch.export.save(program, folder / "model.pt2")
    np.save(folder / "ids.npy", IDS)
    np.save(folder / "offset.npy", OFFSET)
    assert braze_command("compile", folder / "model.pt2", "--metadata", "note=a=b\x1b[2J") == ""
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def assert_answers(eager, package, *words):
    braze_command("run", package, *words, "-o", "out.safetensors")
    actual, expected = (
        load_file("out.safetensors"),
        eager(torch.tensor(IDS), torch.tensor(OFFSET), negate=True),
    )
    assert set(actual) == set(expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name].numpy(), atol=1e-5, strict=True)


def test_inputs_in_order_by_name_and_in_one_file(eager, folder):
    save_file({"offset": OFFSET, "ids": IDS, "negate": np.array(True)}, "all.safetensors")
    save_file({"anything": IDS}, "one.safetensors")
    assert_answers(eager, folder / "model.brz", folder / "ids.npy", folder / "offset.npy")
    assert_answers(eager, "model.brz", "offset.npy", "negate=true", f"ids={folder}/ids.npy", "--threads=1")
    assert_answers(eager, "model.brz", "all.safetensors", "--device", "cpu")
    assert_answers(eager, "model.brz", "one.safetensors", "offset=all.safetensors")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_fortran_order_and_big_endian(eager, version):
    for name, array in [("a", IDS.astype(">i8")), ("b", np.asfortranarray(OFFSET.astype(">f4")))]:
        with open(name, "wb") as file:
            np.lib.format.write_array(file, array, version)
    assert_answers(eager, "model.brz", "a", "b")


def test_one_output_as_npy_and_all_as_text(eager):
    best = eager(torch.tensor(IDS), torch.tensor(OFFSET), negate=True)["best"]
    braze_command("run", "model.brz", "ids.npy", "offset.npy", "--select", "best", "-o", "best.npy")
    assert np.load("best.npy").tolist() == best.tolist()
    scores, line = braze_command("run", "model.brz", "ids.npy", "offset.npy").splitlines()
    assert line == f"best: int64[2, 3]  {' '.join(map(str, best.flatten().tolist()))}"
    expected = eager(torch.tensor(IDS), torch.tensor(OFFSET), negate=True)["scores"].flatten()[:8]
    assert list(map(float, scores.split()[4:12])) == pytest.approx(expected.tolist(), abs=1e-4)


def test_a_renamed_and_rezipped_program_with_sharded_weights(eager, tmp_path):
    with zipfile.ZipFile("model.pt2") as old, zipfile.ZipFile("copy.zip", "w", zipfile.ZIP_DEFLATED) as new:
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))
    braze_command("compile", "score=copy.zip", "again=model.pt2", "--no-weights", "-o", "bare.brz")
    other = Scorer().requires_grad_(False)
    shards = {name: f"{name[:4]}.safetensors" for name in other.state_dict()}
    for shard in set(shards.values()):
        save_file(
            {n: x.numpy() for n, x in other.state_dict().items() if shards[n] == shard}, tmp_path / shard
        )
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": shards}))

    words = ("bare.brz", "ids.npy", "offset.npy", "--method", "score")
    assert_answers(other, *words, "--weights", index)
    assert_answers(other, *words, "--weights", tmp_path)
    assert_answers(other, *words, "-w", tmp_path / "head.safetensors", "-w", tmp_path / "tabl.safetensors")
    for weights in (index, tmp_path):
        overwriting = ("run", *words, "-w", weights, "-o", tmp_path / "head.safetensors")
        assert "also an input" in braze_command(*overwriting, status=1)
    assert "table.weight" in braze_command("run", *words, "-w", tmp_path / "head.safetensors", status=1)
    words = ("run", "model.brz", "ids.npy", "offset.npy", "-w", tmp_path / "head.safetensors")
    assert "table.weight" in braze_command(*words, status=1)
    other.table = eager.table
    assert_answers(other, *words[1:], "--partial")
    assert "3 are left out" in braze_command("inspect", "bare.brz")


def test_inspect():
    manifest = json.loads(braze_command("inspect", "model.brz", "--json", "--verify"))
    (method,) = manifest["methods"]
    assert manifest["metadata"] == {"note": "a=b\x1b[2J"}
    assert [port["name"] for port in method["inputs"]] == ["ids", "offset", "negate"]
    assert method["programs"][0]["peak_bytes"] > 4 * (36 + 8 + 2)
    text, batch = braze_command("inspect", "--list-weights", "model.brz"), method["symbols"][0]["name"]
    for part in (
        "note = a=b\\x1b[2J",
        f"ids: int64[{batch}, 3]",
        "negate: bool, fixed at true",
        f"scores: float32[{batch}, 3, 2]",
        f"{batch} <= 30",
        "head.weight: float32[2, 4]",
        f"target    {method['programs'][0]['target']}",
        "peak memory",
    ):
        assert part in text


def test_inspect_gives_none_no_value():
    torch.export.save(export(lambda x, mask: x + 1, torch.ones(2), None), "optional.pt2")
    braze_command("compile", "optional.pt2")
    assert "mask: none\n" in braze_command("inspect", "optional.brz")


def test_bench_makes_up_missing_inputs():
    report = json.loads(braze_command("bench", "model.brz", "--calls", "7", "--json"))
    assert report["calls"] == 7
    assert 0 < report["fastest_seconds"] <= report["median_seconds"] <= report["p90_seconds"]
    np.save("many.npy", np.zeros((30, 3), int))
    assert "ids: int64[30, 3]" in braze_command("bench", "model.brz", "many.npy", "--seconds", "0")


def test_progress_shows_on_a_terminal_only():
    reader, terminal = pty.openpty()
    words = [COMMAND, "bench", "model.brz", "--seconds", "0.5"]
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=terminal, env={"TERM": "xterm"}, check=True)
    os.close(terminal)
    with open(reader, "rb", buffering=0) as screen:
        shown = screen.read(1 << 16)
    assert b"\r[" in shown
    assert shown.endswith(b"\r\x1b[K")
    assert subprocess.run(words, capture_output=True, check=True).stderr == b""


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "usage: braze COMMAND"),
        ("make", 2, "unknown command 'make'"),
        ("compile", 2, "torch.export.save"),
        ("compile model.pt2 --fast", 2, "unknown option --fast"),
        ("compile model.pt2 -o", 2, "-o needs a value"),
        ("compile model.pt2 --metadata note", 2, "KEY=VALUE"),
        ("compile model.pt2 --target z80", 1, "z80"),
        ("compile model.pt2 -o model.pt2", 1, "also an input"),
        ("compile missing.pt2", 1, "No such file"),
        ("compile ids.npy", 1, "not a zip archive"),
        ("run model.pt2", 1, "braze compile"),
        ("run model.brz --threads 0", 2, "from 1 to"),
        ("run model.brz --device cuda:x", 2, "cuda:N"),
        ("run model.brz --method other", 1, '"other"'),
        ("run model.brz ids.npy", 1, '"offset" is missing; the method takes ids, offset'),
        ("run model.brz ids.npy offset.npy ids.npy", 1, "one input too many"),
        ("run model.brz ids.npy missing.npy", 1, "missing.npy: No such file"),
        ("run model.brz id=ids.npy", 1, 'no input named "id"'),
        ("run model.brz ids=ids.npy ids=ids.npy", 1, "given twice"),
        ("run model.brz offset.npy ids.npy", 1, '"ids"'),
        ("run model.brz ids.npy offset.npy negate=false", 1, '"negate"'),
        ("run model.brz ids.npy offset.npy -o both.npy", 1, "--select"),
        ("run model.brz ids.npy offset.npy -s worst", 1, 'no output named "worst"'),
        ("run model.brz ids.npy offset.npy -o ./ids.npy", 1, "also an input"),
        ("run model.brz ids.npy offset.npy -o /dev/full", 1, "No space left"),
        ("run model.brz ids.npy offset.npy -w ids.npy", 1, "safetensors"),
    ],
)
def test_a_failure_names_its_cause_and_changes_no_file(folder, words, status, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert message in braze_command(*words.split(), status=status)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_an_aotinductor_package_is_no_program():
    with zipfile.ZipFile("aoti.pt2", "w") as archive:
        for name, text in [
            ("archive_format", "pt2"),
            ("archive_version", "0"),
            ("data/aotinductor/model/a.so", ""),
        ]:
            archive.writestr(f"aoti/{name}", text)
    assert "AOTInductor" in braze_command("compile", "aoti.pt2", status=1)
    assert "AOTInductor" in braze_command("run", "aoti.pt2", status=1)


def test_operators_that_only_pytorch_can_decompose_are_listed():
    torch.export.save(
        export(lambda x: (torch.gradient(x), torch.linalg.matrix_exp(x)), torch.eye(2)), "odd.pt2"
    )
    message = braze_command("compile", "odd.pt2", status=1)
    assert all(text in message for text in ("gradient", "matrix_exp", "braze.package"))


def test_every_command_has_help():
    listing = braze_command("--help").split("commands:\n")[1].split("\n\n")[0]
    for name in (line.split()[0] for line in listing.splitlines()):
        assert braze_command(name, "--help").startswith(f"usage: braze {name} ")
        assert braze_command("help", name) == braze_command(name, "-h")

"""What the reader says of files that it cannot compile."""

import copy
import io
import json
import re
import zipfile

import pytest
import torch
from torch import nn

from exported import AUTO, export
from packages import braze_command

pytestmark = pytest.mark.cpu_only
MODEL, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"


def entries(program):
    """The archive's files by name, with the JSON parsed."""
    torch.export.save(program, buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as archive:
        files = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    return {name: json.loads(data) if name.endswith(".json") else data for name, data in files.items()}


@pytest.fixture(scope="module")
def saved():
    return entries(export(nn.Linear(3, 2), torch.ones(4, 3), dynamic=({0: AUTO},)))


@pytest.fixture
def compile_files(tmp_path):
    def compile_files(files, status=1):
        with zipfile.ZipFile(tmp_path / "in.pt2", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(f"other root/{name}", data if isinstance(data, bytes) else json.dumps(data))
        return braze_command("compile", tmp_path / "in.pt2", "-o", tmp_path / "out.brz", status=status)

    return compile_files


def graph(files):
    return files[MODEL]["graph_module"]["graph"]


def weight(files):
    return files[WEIGHTS]["config"]["weight"]


def as_aotinductor(files):
    files["data/aotinductor/model/model.so"] = json.dumps(files.pop(MODEL)).encode()


def nest_regions(files):
    inner = {"inputs": [], "outputs": [], "nodes": []}
    for _ in range(40):
        inputs = [{"name": "", "arg": {"as_graph": {"name": "inner", "graph": inner}}}]
        node = {"target": "torch.ops.higher_order.wrap", "inputs": inputs, "outputs": []}
        inner = inner | {"nodes": [node]}
    graph(files)["nodes"].append(node)


DAMAGE = {
    "AOTInductor package": as_aotinductor,
    "schema version 9.0, which is newer": lambda f: f[MODEL].update(schema_version={"major": 9, "minor": 0}),
    "archive version 1": lambda f: f.update(archive_version=b"1"),
    "not one that torch.export.save wrote": lambda f: f.pop("archive_format"),
    "not valid JSON": lambda f: f.update({MODEL: json.dumps(f[MODEL]).encode()[:-9]}),
    '"weight" reaches to byte 28': lambda f: weight(f)["tensor_meta"].update(storage_offset={"as_int": 1}),
    "lacks data/weights/gone": lambda f: weight(f).update(path_name="gone"),
    "never loads a pickle": lambda f: weight(f).update(use_pickle=True),
    'field "nodes" is missing': lambda f: graph(f).pop("nodes"),
    '"linear" is used before': lambda f: graph(f)["nodes"].clear(),
    "not consistent": lambda f: weight(f)["tensor_meta"].update(sizes=[{"as_int": 2}] * 2),
    "reaches outside a tensor": lambda f: graph(f)["tensor_values"]["linear"]["sizes"][1].update(as_int=5),
    "limit of 32 deep": nest_regions,
    "cannot check this condition": lambda f: f[MODEL].update(guards_code=["(" * 5000 + "1" + ")" * 5000]),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_the_cause_is_named(cause, saved, compile_files):
    files = copy.deepcopy(saved)
    DAMAGE[cause](files)
    assert cause in compile_files(files)


def test_unknown_fields_and_pickled_samples_are_ignored(saved, compile_files):
    files = copy.deepcopy(saved) | {"data/sample_inputs/model.pt": b"no pickle"}
    files[MODEL]["schema_version"]["minor"] = 99
    graph(files)["nodes"][-1]["novelty"] = [1]
    compile_files(files, status=0)


class Unusual(nn.Module):
    def forward(self, x):
        picked = x.nonzero().float().exp()
        spectrum = torch.fft.rfft(x).abs()
        return picked, spectrum, torch.linalg.inv(x).geometric_(0.5), torch.linalg.norm(x, 2)


def test_all_unsupported_operators_are_listed_with_their_lines(compile_files):
    message = compile_files(entries(export(Unusual(), torch.eye(4))))
    lines = re.findall(r"^  aten\.(\w+).* at .*test_pt2_errors.py:(\d+)$", message, re.MULTILINE)
    listed = {name: int(line) - Unusual.forward.__code__.co_firstlineno for name, line in lines}
    assert listed == {"fft_rfft": 2, "linalg_inv": 3, "geometric_": 3, "linalg_norm": 3}
    assert "it is a matrix norm" in message
    assert "braze.package" in message

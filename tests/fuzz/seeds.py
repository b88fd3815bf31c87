"""Writes each fuzzer's first inputs into FOLDER/NAME, and the dictionaries that come from them.

python seeds.py FOLDER [NAME ...]
"""

import io
import json
import os
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy


def seed_npy(folder):
    for number, dtype in enumerate(["?", "u1", "<i2", ">i4", "<f2", "<f4", ">f8", "<u8"]):
        array = numpy.ones([(), (3,), (2, 3), (2, 0, 1)][number % 4], dtype, order="CF"[number % 2])
        with open(folder / f"{number}.npy", "wb") as file:
            numpy.lib.format.write_array(file, array, version=(number % 3 + 1, 0))


def seed_safetensors(folder):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for code, width, shape in [("BOOL", 1, [3]), ("F32", 4, [2, 2]), ("BF16", 2, []), ("I64", 8, [0, 4])]:
        begin, end = end, end + width * int(numpy.prod(shape))
        header[code.lower()] = {"dtype": code, "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    (folder / "shard").write_bytes(len(text).to_bytes(8, "little") + text + bytes(range(end)))
    (folder / "index").write_text(json.dumps({"weight_map": {"f32": "shard", "bool": "./shard"}}))


def rezip(content, method):
    """Without the stack traces and sample inputs, which are most of the file and which nothing reads."""

    def shorten(fields):
        return {key: {} if key == "metadata" else value for key, value in fields.items()}

    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(result, "w", method) as archive:
        for name in source.namelist():
            entry = source.read(name)
            if name.endswith(".json"):
                entry = json.dumps(json.loads(entry, object_hook=shorten), separators=(",", ":"))
            if "sample_inputs" not in name:
                archive.writestr(name, entry)
    return result.getvalue()


def write_dictionary(folder):
    words = set()
    for path in folder.iterdir():
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                text = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".json"))
        else:
            text = path.read_bytes()
        words.update(re.findall(rb"[A-Za-z_]\w{1,40}\(?", text))
    folder.with_suffix(".dict").write_bytes(b"".join(b'"%s"\n' % word for word in sorted(words)))


def seed_pt2(folder):
    import seed_models
    import torch

    for number, (name, program) in enumerate(seed_models.exported()):
        torch.export.save(program, saved := io.BytesIO())
        method = zipfile.ZIP_STORED if number % 4 else zipfile.ZIP_DEFLATED
        (folder / f"{name}.pt2").write_bytes(rezip(saved.getvalue(), method))
    write_dictionary(folder)


def seed_brz(folder):
    import seed_models

    import braze

    programs = dict(seed_models.exported(["layers", "state", "ports", "sizes", "masks", "branches", "loops"]))
    for name, program in programs.items():
        braze.package(program, folder / f"{name}.brz", metadata={"title": name})
    braze.package({"first": programs["state"], "second": programs["state"]}, folder / "methods.brz")
    write_dictionary(folder)


def seed_ir(folder):
    import seed_models

    with tempfile.TemporaryDirectory() as dumps:
        os.environ["BRAZE_DUMP_DIR"] = dumps
        seed_models.compile_all()
        del os.environ["BRAZE_DUMP_DIR"]
        for dump in Path(dumps).glob("*.ir.txt"):
            (folder / dump.name).write_bytes(dump.read_bytes())
    write_dictionary(folder)


def main():
    seeders = {
        "npy": seed_npy,
        "safetensors": seed_safetensors,
        "pt2": seed_pt2,
        "brz": seed_brz,
        "ir": seed_ir,
    }
    for name in sys.argv[2:] or seeders:
        folder = Path(sys.argv[1], name)
        if not folder.exists():
            folder.mkdir(parents=True)
            seeders[name](folder)


if __name__ == "__main__":
    main()

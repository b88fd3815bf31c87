"""A slice of what `make test-operators` runs."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from braze import _native


@pytest.mark.cpu_only
def test_no_operator_in_a_seeded_slice_is_wrong(tmp_path):
    # Importing PyTorch's samples changes its global settings, so they get a process of their own.
    results, report = tmp_path / "results.jsonl", tmp_path / "operators.md"
    options = ["--slice", "20", "--samples", "1", "--workers", "1", "--results", results, "--report", report]
    process = subprocess.run(
        [sys.executable, "-m", "operator_sweep", *options],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    verdicts = [json.loads(line)["verdict"] for line in results.read_text().splitlines()]
    assert len(verdicts) == 20
    assert verdicts.count("native") >= 0.9 * (verdicts.count("native") + verdicts.count("fallback")) > 9
    assert "| Wrong | 0 |" in report.read_text()


def test_every_core_operator_has_a_lowering():
    names = [
        name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if "aten::" in name
    ]
    parts = [name.partition(".") for name in names if not re.search(r"^_fft_|^sym_|\.out$", name)]
    overloads = [
        getattr(getattr(torch.ops.aten, packet), overload or "default") for packet, _, overload in parts
    ]
    core = [str(overload) for overload in overloads if torch.Tag.core in overload.tags]
    assert len(core) > 150
    assert [name for name in core if not _native.operator_is_native(name)] == []

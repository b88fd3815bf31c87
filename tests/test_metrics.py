"""The records of braze.metrics(), and where else they go."""

import itertools
import json

import pytest
import torch
from torch import nn
from torch._dynamo import utils

import braze
from braze import _metrics
from support import default_device


def branch(x):
    y = x.sin()
    if y.sum() > 0:
        return y + 1
    return y - 1


def line_of(fn, offset):
    return fn.__code__.co_firstlineno + offset


def test_record_agrees_with_dynamo(graphs):
    def fn(x, y):
        return (x @ y).relu()

    torch.compile(fn, backend="braze")(torch.randn(256, 512), torch.randn(512, 384))
    (record,), theirs = graphs(), utils.get_compilation_metrics()[-1]
    for name in (
        *("compile_id", "is_forward", "co_name", "co_filename", "co_firstlineno", "guard_count", "ir_count"),
        *("graph_input_count", "graph_node_count", "graph_op_count", "entire_frame_compile_time_s"),
    ):
        assert getattr(record, name) == getattr(theirs, name) is not None, name
    assert (record.num_graph_breaks, record.recompile_reason, record.fail_type) == (0, None, None)
    assert record.pytorch_version == torch.__version__ and record.braze_version
    assert record.library_calls == (default_device().type == "cuda")
    assert record.peak_bytes == record.scratch_bytes + 256 * 384 * 4
    assert record.total_seconds == sum(record.phase_seconds.values()) < record.entire_frame_compile_time_s
    assert "braze.load" in utils.compile_times()


def test_training_step_has_two_records_and_counts_parameters_once(graphs):
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    model = nn.Sequential(first, second, first)
    torch.compile(lambda x: model(x), backend="braze")(torch.randn(2, 4)).sum().backward()
    forward, backward = graphs()
    assert (forward.is_forward, backward.is_forward) == (True, False)
    assert (
        (forward.compile_id, forward.co_name)
        == (backward.compile_id, backward.co_name)
        == ("0/0", "<lambda>")
    )
    assert (forward.param_count, forward.param_numel, forward.param_bytes) == (3, 24, 96)
    assert backward.graph_op_count > 0 and backward.kernels > 0


def test_a_break_counts_once_however_often_it_is_compiled(graphs):
    compiled = torch.compile(branch, backend="braze")
    compiled(torch.ones(3))
    compiled(torch.ones(5))
    records = graphs()
    assert [record.num_graph_breaks for record in records] == [1, 1, 1, 1]
    (found,) = [at for record in records for at in record.graph_breaks]
    assert (found.filename, found.lineno, found.line) == (__file__, line_of(branch, 2), "if y.sum() > 0:")
    assert records[0].recompile_reason is None and "size mismatch" in records[2].recompile_reason
    automatic = [record.feature_usage.get("dynamo.automatic_dynamic_shapes", False) for record in records]
    assert automatic[:3] == [False, False, True]


def test_failure_in_braze_names_the_line(graphs):
    def fn(x):
        return torch.linalg.eigvalsh(x) + 1

    with pytest.raises(RuntimeError, match="fallback is off"):
        torch.compile(fn, backend="braze", options={"fallback": False})(torch.eye(3))
    (record,) = graphs()
    assert (record.fail_type, record.co_name) == ("UnsupportedError", "fn")
    assert (record.fail_user_frame_filename, record.fail_user_frame_lineno) == (__file__, line_of(fn, 1))
    assert f"{__file__}:{line_of(fn, 1)}" in record.fail_reason
    assert list(record.phase_seconds)[-1] == "failed"


def test_failure_in_dynamo_is_recorded_for_braze_alone(graphs):
    for backend, count in (("eager", 0), ("braze", 1)):
        with pytest.raises(RuntimeError):
            torch.compile(branch, backend=backend, fullgraph=True)(torch.ones(3))
        torch.compiler.reset()
        assert len(graphs()) == count
    (record,) = graphs()
    assert (record.fail_type, record.fail_user_frame_lineno) == ("Unsupported", line_of(branch, 2))
    assert f"{__file__}:{line_of(branch, 2)}" in record.fail_reason


def test_frame_that_runs_out_of_recompiles(graphs):
    compiled = torch.compile(lambda x, text: x + len(text), backend="braze")
    with torch._dynamo.config.patch(recompile_limit=1):
        compiled(torch.ones(2), "a")
        compiled(torch.ones(2), "bb")
    _, record = graphs()
    assert "limit" in record.fail_reason and "text" in record.recompile_reason
    assert (record.co_name, record.co_filename) == ("<lambda>", __file__)


def test_options_are_json_whatever_they_hold(graphs):
    class Hostile:
        def __repr__(self):
            raise ValueError

    cycle = []
    cycle.append(cycle)
    options = {
        "freeze": True,
        "what": {(1, 2): Hostile(), 3: float("nan"), "dtype": torch.int8, "cycle": cycle},
    }
    with pytest.raises(RuntimeError, match="unknown Braze option"):
        torch.compile(lambda x: x + 1, backend="braze", options=options)(torch.ones(3))
    logged = json.loads(graphs()[0].options, parse_constant=pytest.fail)
    assert (logged["freeze"], logged["fallback"]) == (True, True)
    assert logged["what"].items() >= {"(1, 2)": "<Hostile>", "3": "nan", "dtype": "torch.int8"}.items()


def test_clock_can_be_replaced(graphs, monkeypatch, empty_cache):
    monkeypatch.setattr(_metrics, "clock", itertools.count().__next__)
    torch.compile(lambda x: x + 1, backend="braze")(torch.ones(3))
    (record,) = graphs()
    once = ("capture", "handover", "cache", "lower", "optimize", "schedule", "generate", "c_compiler")
    assert record.phase_seconds.items() >= (dict.fromkeys(once, 1) | {"load": 2}).items()
    assert (record.start_time, record.total_seconds) == (0, len(record.phase_seconds) + 1)


@pytest.mark.cpu_only
def test_why_the_cache_missed(graphs, monkeypatch, empty_cache):
    def reason(**options):
        torch.compiler.reset()
        torch.compile(lambda x: x + 2, backend="braze", options=options)(torch.ones(3))
        return graphs()[-1].cache_miss_reason

    assert "no graph with these operators" in reason()
    assert reason() is None
    max(empty_cache.rglob("*.entry"), key=lambda path: path.stat().st_size).unlink()
    assert "evicted or damaged" in reason()
    assert "other options" in reason(fallback=False)
    monkeypatch.setenv("CC", "cc -DOTHER")
    assert "another C compiler" in reason(fallback=False)
    monkeypatch.setenv("BRAZE_CACHE_DIR", "/dev/null/cache")
    assert "cannot be written" in reason()


def test_json_lines_and_trace(tmp_path):
    torch.compile(branch, backend="braze")(torch.ones(3))
    records = braze.metrics()
    braze.write_metrics(tmp_path / "metrics.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [line["phase_seconds"] for line in lines] == [record.phase_seconds for record in records]
    assert lines[-2]["graph_breaks"][0]["line"] == "if y.sum() > 0:"

    braze.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    whole, *phases = [event for event in events if event["tid"] == len(records) and event["ph"] == "X"]
    assert [event["name"] for event in phases] == ["dynamo", *records[-1].phase_seconds, "dynamo"]
    assert all(a["ts"] + a["dur"] == b["ts"] for a, b in itertools.pairwise(phases))
    assert whole["dur"] == sum(event["dur"] for event in phases) and whole["args"]["kernels"] == 1

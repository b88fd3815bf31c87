"""A record of each compiled graph, and the files that the records go out as."""

import collections
import contextlib
import dataclasses
import json
import math
import os
import platform
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_EPOCH = time.time() - time.monotonic()
_DEEPEST_OPTION = 8


def clock() -> float:
    """Seconds since the epoch, never going back. Every time that Braze itself records is read from here."""
    return _EPOCH + time.monotonic()


@dataclass(frozen=True)
class GraphBreak:
    """A place where Dynamo had to end a graph and run Python."""

    reason: str
    filename: str
    lineno: int
    line: str


@dataclass
class Metrics:
    """What compiling one graph did. docs/metrics.md explains each field.

    A field that PyTorch's CompilationMetrics also has means the same here. None means that it is not known.
    """

    is_forward: bool
    kernels: int = 0
    fallback_ops: list[str] = field(default_factory=list)
    cache_hit: bool = False
    scratch_bytes: int = 0
    phase_seconds: dict[str, float] = field(default_factory=dict)

    # Which graph
    compile_id: str | None = None
    co_name: str | None = None
    co_filename: str | None = None
    co_firstlineno: int | None = None
    options: str = "{}"
    target: str | None = None

    # What Dynamo saw
    num_graph_breaks: int = 0
    graph_breaks: list[GraphBreak] = field(default_factory=list)
    recompile_reason: str | None = None
    guard_count: int | None = None
    shape_env_guard_count: int | None = None
    ir_count: int | None = None
    graph_input_count: int | None = None
    graph_node_count: int | None = None
    graph_op_count: int | None = None
    param_count: int = 0
    param_numel: int = 0
    param_bytes: int = 0
    feature_usage: dict[str, bool] = field(default_factory=dict)

    # What Braze made of it
    aot_autograd_reason: str | None = None
    library_calls: int = 0
    prepare_kernels: int = 0
    peak_bytes: int = 0
    prepared_bytes: int = 0
    cache_miss_reason: str | None = None

    # What a forward graph keeps for its backward graph
    saved_bytes: int = 0
    quantized_tensors: int = 0
    quantized_bytes_spared: int = 0
    quantization_rewrites: int = 0

    # When
    start_time: float = field(default_factory=lambda: clock())
    total_seconds: float = 0.0
    frame_start_time: float | None = None
    entire_frame_compile_time_s: float | None = None

    # Failure
    fail_type: str | None = None
    fail_reason: str | None = None
    fail_user_frame_filename: str | None = None
    fail_user_frame_lineno: int | None = None

    braze_version: str | None = None
    pytorch_version: str | None = None
    cuda_version: str | None = None
    python_version: str = field(default_factory=platform.python_version)


@dataclass(frozen=True)
class Listing:
    """What the report and the profiler show of a program. It keeps neither program nor graph alive."""

    record: Metrics
    program_id: int
    # As braze_program_describe gives it.
    json: bytes
    # The operator and the source line of each call.
    calls: list[tuple[str, str | None]]


records: list[Metrics] = []
# A listing takes about as much memory as the graph's generated code, so only the latest are kept.
listings: collections.deque[Listing] = collections.deque(maxlen=512)
# Dynamo finishes a frame after the backend has returned. These bring the records up to date.
updaters: list[Callable[[], None]] = []


def metrics() -> list[Metrics]:
    """Returns a record for each graph that this process has compiled, or failed to, oldest first."""
    for update in updaters:
        update()
    return list(records)


def add_package_record(line: bytes) -> None:
    """From the JSON that braze_package gives."""
    metrics()
    records.append(Metrics(**json.loads(line)))


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """For compiles that are Braze's own business."""
    count, kept = len(metrics()), list(listings)
    try:
        yield
    finally:
        metrics()
        del records[count:]
        listings.clear()
        listings.extend(kept)


def note_fallback(record: Metrics, name: str) -> None:
    # A collective is a step like any other: only PyTorch has the process groups.
    if name not in record.fallback_ops and not name.startswith("_c10d_functional."):
        record.fallback_ops.append(name)


def end_phase(record: Metrics, name: str, since: float | None = None) -> None:
    """By default a phase begins where the last one ended. The phases add up to the total."""
    seconds = clock() - record.start_time - record.total_seconds if since is None else clock() - since
    record.phase_seconds[name] = record.phase_seconds.get(name, 0.0) + seconds
    record.total_seconds = sum(record.phase_seconds.values())


def _plain(value: object, depth: int = 0) -> object:
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, Mapping) and depth < _DEEPEST_OPTION:
        return {str(_plain(key, _DEEPEST_OPTION)): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth < _DEEPEST_OPTION:
        return [_plain(item, depth + 1) for item in value]
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def options_as_json(options: Mapping[str, object]) -> str:
    """Whatever JSON has no form for becomes its repr."""
    return json.dumps(_plain(options), sort_keys=True)


def title(record: Metrics) -> str:
    which = record.compile_id or record.target or "package"
    name = re.sub(r"torch_dynamo_resume_in_(.*)_at_(\d+)", r"\1 from line \2", record.co_name or "graph")
    return f"{name} [{which}]{'' if record.is_forward else ' backward'}"


def spans(record: Metrics) -> Iterator[tuple[str, float, float]]:
    """The name, start and seconds of each phase, with Dynamo's own work before and after Braze's."""
    start, frame_start = record.start_time, record.frame_start_time
    if frame_start is not None and frame_start < start:
        yield "dynamo", frame_start, start - frame_start
    for name, seconds in record.phase_seconds.items():
        yield name, start, seconds
        start += seconds
    if (
        frame_start is not None
        and (rest := frame_start + (record.entire_frame_compile_time_s or 0) - start) > 0
    ):
        yield "dynamo", start, rest


def write_metrics(path: str | os.PathLike[str]) -> None:
    """Writes `metrics()` as JSON Lines, one record a line."""
    Path(path).write_text("".join(json.dumps(dataclasses.asdict(record)) + "\n" for record in metrics()))


def write_trace(path: str | os.PathLike[str]) -> None:
    """Writes the compile phases as a trace that Perfetto opens, with a track for each graph."""
    events: list[dict[str, Any]] = []
    for track, record in enumerate(metrics(), 1):
        place = {"pid": os.getpid(), "tid": track}
        events.append({"ph": "M", "name": "thread_name", "args": {"name": title(record)}} | place)
        # Whole microseconds keep neighbours from overlapping by a rounding error.
        phases = [(name, round(at * 1e6), round((at + seconds) * 1e6)) for name, at, seconds in spans(record)]
        start = phases[0][1] if phases else round(record.start_time * 1e6)
        whole = (title(record), start, phases[-1][2] if phases else start)
        for name, begin, end in [whole, *phases]:
            events.append({"ph": "X", "cat": "braze", "name": name, "ts": begin, "dur": end - begin} | place)
        events[-1 - len(phases)]["args"] = dataclasses.asdict(record)
    Path(path).write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))

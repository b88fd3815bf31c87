"""Fills in the records of braze.metrics() from what Dynamo, the backend and the C compiler know."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from braze import _metrics, _native, _torch_observe
from braze._metrics import GraphBreak, Listing, Metrics, end_phase, note_fallback, records
from braze._options import Options
from braze._torch_observe import Frame
from braze._torch_subclasses import plain_parts

_IDENTITY = ("co_name", "co_filename", "co_firstlineno")
_DYNAMO_FACTS = (
    *(*_IDENTITY, "recompile_reason", "guard_count", "shape_env_guard_count", "ir_count"),
    *("graph_input_count", "graph_node_count", "graph_op_count"),
    *("fail_type", "fail_reason", "fail_user_frame_filename", "fail_user_frame_lineno"),
)
_PROGRAM_FACTS = (
    *("cache_hit", "cache_miss_reason", "target", "kernels", "library_calls", "prepare_kernels"),
    *("scratch_bytes", "peak_bytes", "prepared_bytes"),
)


def _new_record(is_forward: bool, **fields: Any) -> Metrics:
    return Metrics(
        is_forward,
        braze_version=_native.BRAZE_VERSION,
        pytorch_version=str(torch.__version__),
        cuda_version=torch.version.cuda,
        **fields,
    )


def _share_identity(record: Metrics, other: Metrics) -> None:
    for name in _IDENTITY:
        setattr(record, name, getattr(other, name))


def _take_facts(record: Metrics, frame: Frame) -> None:
    for name in _DYNAMO_FACTS:
        if getattr(record, name) is None:
            setattr(record, name, frame.facts.get(name))
    record.feature_usage = dict(frame.facts.get("feature_usage") or {}) | record.feature_usage
    record.frame_start_time = frame.start_us / 1e6
    if microseconds := frame.facts.get("dynamo_cumulative_compile_time_us"):
        record.entire_frame_compile_time_s = microseconds / 1e6
    if not record.fail_type:
        return
    if record.fail_user_frame_filename is None:
        record.fail_user_frame_filename = record.co_filename
        record.fail_user_frame_lineno = record.co_firstlineno
    place = f"{record.fail_user_frame_filename}:{record.fail_user_frame_lineno}"
    if record.fail_user_frame_filename and place not in (record.fail_reason or ""):
        record.fail_reason = f"{(record.fail_reason or '').rstrip()}\nat {place}"


def _in_words(reason: str) -> str:
    return (
        f"A branch depends on a tensor's value ({reason})"
        if reason.startswith("generic_jump Tensor")
        else reason
    )


class _Dynamo:
    """Follows what Dynamo does before and after it calls the backend."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.backend: Callable[..., Any] | None = None
        # Forward graphs whose frames Dynamo may still be working on, and what must share their identity.
        self.unfinished: list[tuple[Metrics, Frame]] = []
        self.backwards: list[tuple[Metrics, Metrics]] = []
        self._seen_us = time.time_ns() // 1000
        self._own_frames: set[int] = set()
        # How far into Dynamo's list of graph breaks we are. Its first item tells it from one after a reset.
        self._first_break: object = None
        self._breaks_read = 0
        self._break_places: set[tuple[str, int]] = set()

    def follow(self, record: Metrics, frame: Frame) -> None:
        self.unfinished.append((record, frame))
        self._own_frames.add(frame.start_us)

    def take_breaks(self, record: Metrics) -> None:
        """Gives the record those that no earlier one has. A recompile meets the same ones again."""
        reasons = _torch_observe.graph_breaks()
        first = next(iter(reasons), None)
        if first is not self._first_break:
            self._first_break, self._breaks_read, self._break_places = first, 0, set()
        for reason in reasons[self._breaks_read :]:
            for at in list(reason.user_stack or ())[-1:]:
                if (at.filename, at.lineno) not in self._break_places:
                    self._break_places.add((at.filename, at.lineno))
                    record.graph_breaks.append(
                        GraphBreak(_in_words(reason.reason), at.filename, at.lineno, at.line or "")
                    )
        self._breaks_read = len(reasons)
        record.num_graph_breaks = max(record.num_graph_breaks, len(self._break_places))

    def update(self) -> None:
        with self.lock:
            for record, frame in self.unfinished:
                _take_facts(record, frame)
            self.unfinished = [
                pair for pair in self.unfinished if pair[0].entire_frame_compile_time_s is None
            ]
            for record, forward in self.backwards:
                _share_identity(record, forward)
            self.backwards = [pair for pair in self.backwards if self.unfinished and pair[0].co_name is None]
            self._add_failures()

    def _add_failures(self) -> None:
        """A frame that fails in Dynamo never reaches the backend."""
        for frame in _torch_observe.finished_frames(self._seen_us):
            self._seen_us = max(self._seen_us, frame.facts["end_time_us"])
            if frame.start_us in self._own_frames:
                self._own_frames.remove(frame.start_us)
            elif frame.facts["fail_type"] and frame.facts["is_forward"] is not False and self._is_in_use():
                record = _new_record(
                    True, compile_id=frame.facts["compile_id"], start_time=frame.start_us / 1e6
                )
                # A frame that is past its limit of recompiles has no name but its number.
                number = str(record.compile_id).rpartition("/")[0] + "/"
                earlier = (x for x in reversed(records) if str(x.compile_id).startswith(number))
                if frame.facts["co_name"] is None and (same := next(earlier, None)):
                    _share_identity(record, same)
                _take_facts(record, frame)
                self.take_breaks(record)
                records.append(record)

    def _is_in_use(self) -> bool:
        return any(x is self.backend for x in _torch_observe.backends_in_use())


_dynamo = _Dynamo()


def register(backend: Any) -> None:
    _dynamo.backend = backend
    _metrics.updaters.append(_dynamo.update)
    # Dynamo calls this just before it forgets which backends are in use.
    backend.reset = _dynamo.update


def begin_forward(inputs: Sequence[Any], mode: str | None, options: Mapping[str, Any] | None) -> Metrics:
    """For a graph that Dynamo has just handed over, with the options as the user gave them."""
    given = dataclasses.asdict(Options()) | {"mode": mode} | dict(options or {})
    parameters = {id(x): x for x in inputs if isinstance(x, torch.nn.Parameter)}.values()
    with _dynamo.lock:
        _dynamo.update()
        record = _new_record(
            True,
            compile_id=_torch_observe.compile_id(),
            options=_metrics.options_as_json(given),
            param_count=len(parameters),
            param_numel=sum(x.numel() for x in parameters),
            # A quantized weight claims the dtype that it stands for.
            param_bytes=sum(part.numel() * part.itemsize for x in parameters for part in plain_parts(x)),
        )
        if frame := _torch_observe.current_frame():
            _dynamo.follow(record, frame)
    return record


@contextlib.contextmanager
def backward(forward: Metrics, module: GraphModule) -> Iterator[Metrics]:
    """Yields the record for compiling the backward graph."""
    shared = ("compile_id", "options", "num_graph_breaks", "param_count", "param_numel", "param_bytes")
    kinds = [node.op for node in module.graph.nodes]
    record = _new_record(
        False,
        graph_node_count=len(kinds),
        graph_input_count=kinds.count("placeholder"),
        graph_op_count=kinds.count("call_function"),
        **{name: getattr(forward, name) for name in shared},
    )
    with _dynamo.lock:
        _dynamo.backwards.append((record, forward))
    with noting_failure(record):
        yield record


def note_program(record: Metrics, report: "_native.Report", calls: list[tuple[str, str | None]]) -> None:
    facts: Mapping[str, Any] = report
    for name in _PROGRAM_FACTS:
        setattr(record, name, facts[name])
    for number in report["fallback_calls"]:
        note_fallback(record, calls[number][0])
    _metrics.listings.append(Listing(record, report["program_id"], report["listing"], calls))


def finish(record: Metrics, last_phase: str, since: float | None = None) -> None:
    """Makes the record one of braze.metrics(), unless it already is."""
    with _dynamo.lock:
        if any(other is record for other in records):
            return
        end_phase(record, last_phase, since)
        if record.is_forward:
            _dynamo.take_breaks(record)
        records.append(record)
    for name, seconds in record.phase_seconds.items():
        _torch_observe.add_compile_time(f"braze.{name}", seconds)


@contextlib.contextmanager
def noting_failure(record: Metrics) -> Iterator[None]:
    try:
        yield
    except _torch_observe.NOT_FAILURES:
        raise
    except Exception as error:
        record.fail_type, record.fail_reason = type(error).__qualname__, str(error)
        filename, _, line = str(vars(error).get("source")).rpartition(":")
        if line.isdecimal():
            record.fail_user_frame_filename, record.fail_user_frame_lineno = filename, int(line)
        finish(record, "failed")
        raise

"""Compiles one ATen graph to a Python function."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from braze import _flow, _gpu, _layout, _metrics, _native, _recording, _torch, _torch_frame_end
from braze._background import BackgroundCompilation, Compiled
from braze._errors import UnsupportedError
from braze._fallback import Fallback, in_pytorch
from braze._graph import Graph, Value, find_device
from braze._host import Host
from braze._metrics import Metrics, end_phase, note_fallback, records
from braze._options import Options
from braze._sizes import Values, computed, is_static, layout_of
from braze._torch_observe import PROFILER_IS_ON, profiler_range, profiler_state
from braze._transfer import CallTransfers, upload
from braze._windows import Window, add_windows

_FORMS = {"ir.txt": _native.FORM_IR, "schedule.txt": _native.FORM_SCHEDULE, "kernels.c": _native.FORM_SOURCE}
# NVRTC goes on while Dynamo builds its guards. Ctrl-C can stop a C compiler only from the caller's thread.
_COMPILED_BESIDE_GUARDS = {"cuda"}


@dataclass
class Arguments:
    """What is known of a graph's arguments beyond their types, by position."""

    mutated: set[int] = field(default_factory=set)
    # The frozen ones, and whether each has a version counter.
    frozen: Mapping[int, bool] = field(default_factory=dict)
    # Dynamo's guards vouch for a forward graph's strides. Gradients and saved-tensor hooks pass no guard.
    guarded: bool = True
    # Whether the graph saves some of them, or what it makes of them, for a backward pass.
    saved: bool = False


# While braze.verify looks for a wrong graph, it wraps each one that is compiled.
inspectors: list[Callable[[_torch.Boxed, GraphModule, Arguments, Options, Metrics], _torch.Boxed]] = []


def compile_aten(
    module: GraphModule, arguments: Arguments, options: Options, record: Metrics
) -> _torch.Boxed:
    try:
        return compile_program(module, arguments, options, record)
    except UnsupportedError:
        if not options.fallback:
            raise
        function = _run_in_pytorch(module, arguments.mutated, record)
        _recording.finish(record, "load")
        return _inspected(function, module, arguments, options, record)


def compile_program(
    module: GraphModule, arguments: Arguments, options: Options, record: Metrics
) -> _torch.Boxed:
    """Raises UnsupportedError where `compile_aten` would leave the whole graph to PyTorch."""
    widened, windows = add_windows(module, arguments.mutated)
    function = _compile(widened, arguments, options, record)
    function = _windowed(function, windows) if windows else function
    return _inspected(function, module, arguments, options, record)


def _windowed(function: _torch.Boxed, windows: Sequence[Window]) -> _torch.Boxed:
    def run(args: list[Any]) -> Sequence[Any]:
        args += [window.of(args) for window in windows]
        return function(args)

    return run


def _inspected(
    function: _torch.Boxed, module: GraphModule, arguments: Arguments, options: Options, record: Metrics
) -> _torch.Boxed:
    for inspect in inspectors:
        function = inspect(function, module, arguments, options, record)
    return function


def _compile(module: GraphModule, arguments: Arguments, options: Options, record: Metrics) -> _torch.Boxed:
    device = find_device(module, options)
    # A tensor that is uploaded on each call has no lasting address to know it by.
    devices = [getattr(x.meta.get("val"), "device", None) for x in module.graph.find_nodes(op="placeholder")]
    arguments = replace(arguments, frozen={i: x for i, x in arguments.frozen.items() if devices[i] == device})
    if device == _layout.CPU or not options.fallback or _flow.waits_for_gpu(module):
        try:
            return _compile_for(device, True, module, arguments, options, record)
        except UnsupportedError:
            if not options.fallback:
                raise
    return _compile_for(device, False, module, arguments, options, record)


def _compile_for(
    device: torch.device,
    flow: bool,
    module: GraphModule,
    arguments: Arguments,
    options: Options,
    record: Metrics,
) -> _torch.Boxed:
    on_gpu = device != _layout.CPU
    target = _gpu.target(device) if on_gpu else options.target
    deterministic = on_gpu and torch.are_deterministic_algorithms_enabled()
    with _torch.real_tensors():
        graph = Graph(module, device, arguments.frozen, options.fallback, flow)
        if on_gpu:
            _upload_constants(graph)
    if not record.is_forward:
        _native.graph_release_inputs(graph.native)
    if arguments.saved:
        _native.graph_keep_sum_order(graph.native)
    end_phase(record, "handover")
    if folder := os.environ.get("BRAZE_DUMP_DIR"):
        _dump(graph, target, deterministic, Path(folder))

    load = functools.partial(_load, graph, arguments, options, record)
    compile_graph = functools.partial(
        _native.graph_compile, graph.native, graph.origins, options.fallback, target, deterministic
    )
    phase_ended = functools.partial(end_phase, record)
    if options.reference:
        function = load(None)
    elif _overlaps_guards(device, record):
        compilation = BackgroundCompilation(compile_graph, phase_ended)
        if compilation.goes_on_after_generating():
            return _torch_frame_end.postpone(functools.partial(_load_late, load, compilation, record))
        function = load(compilation.result())
    else:
        function = load(compile_graph(phase_ended))
    _recording.finish(record, "load")
    return function


def _overlaps_guards(device: torch.device, record: Metrics) -> bool:
    return (
        device.type in _COMPILED_BESIDE_GUARDS
        and record.is_forward
        and not inspectors
        and _torch_frame_end.can_postpone()
    )


def _load_late(
    load: Callable[[Compiled], _torch.Boxed], compilation: BackgroundCompilation, record: Metrics
) -> _torch.Boxed:
    with _recording.noting_failure(record):
        compiled = compilation.result()
        # The time since the last phase was Dynamo's.
        resumed = _metrics.clock()
        function = load(compiled)
    _recording.finish(record, "load", resumed)
    return function


def _load(
    graph: Graph, arguments: Arguments, options: Options, record: Metrics, compiled: Compiled | None
) -> _torch.Boxed:
    """Without a program, the interpreter runs the graph."""
    code: _native.Graph | _native.Program = graph.native
    fallback_calls: Sequence[int] = range(len(graph.calls))
    if compiled:
        code, report = compiled
        fallback_calls = report["fallback_calls"]
        _recording.note_program(record, report, graph.origins.calls)

    device = graph.device
    inputs = [_declare(position, value, arguments) for position, value in graph.inputs.items()]
    inputs += [(0 if _layout.is_plain(x, device) else _native.INPUT_OPAQUE, 0) for x in graph.constants]
    inputs += [(0, 0)] * graph.is_seeded
    frozen = [index for index, (flags, _) in enumerate(inputs) if flags & _native.INPUT_FROZEN]
    output_count = sum(isinstance(output, Value) for output in graph.outputs)
    plan = _native.plan_create(code, inputs, tuple(graph.sizes.names), output_count, options.fallback)
    host = Host(device, graph.origins, _fallbacks(graph, fallback_calls), frozen, record)
    mutated = {index for index, (flags, _) in enumerate(inputs) if flags & _native.INPUT_MUTATED}
    plan_run = _gpu.plan_runner(graph, mutated) if device != _layout.CPU else _native.plan_run
    function = _runner(graph, plan_run, plan, host, arguments.guarded)
    return _unwrapping(function, graph.numbers) if graph.numbers else function


def _unwrapping(function: _torch.Boxed, numbers: Sequence[int]) -> _torch.Boxed:
    def run(args: list[Any]) -> list[Any]:
        outputs = list(function(args))
        for index in numbers:
            outputs[index] = outputs[index].item()
        return outputs

    return run


def _upload_constants(graph: Graph) -> None:
    for index, constant in enumerate(graph.constants):
        if _layout.is_plain(constant, _layout.CPU):
            graph.constants[index] = upload(constant, graph.device, stays_equal=True)
            # Any stream may read it.
            torch.cuda.current_stream(graph.device).synchronize()


def _fallbacks(graph: Graph, numbers: Sequence[int]) -> dict[int, Fallback]:
    if graph.device == _layout.CPU:
        return {number: Fallback(graph.calls[number], None) for number in numbers}
    calls = {number: graph.calls[number] for number in numbers}
    read_natively = {
        x.handle for number, call in enumerate(graph.calls) if number not in calls for x in call.operands
    }
    return {
        number: Fallback(call, CallTransfers(call, graph.device, read_natively))
        for number, call in calls.items()
    }


def _dump(graph: Graph, target: str | None, deterministic: bool, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, form in _FORMS.items():
        text = _native.graph_describe(graph.native, graph.origins, form, target, deterministic)
        (folder / f"{len(records)}.{name}").write_bytes(text)


def _declare(position: int, value: Value, arguments: Arguments) -> tuple[int, int]:
    flags = _native.INPUT_MUTATED if position in arguments.mutated else 0
    if value.storage is None:
        # An opaque tensor that has an address can still overlap another.
        if arguments.mutated and _layout.is_strided(value.fake):
            return flags, _native.EXTENT_UNGUARDED
        return _native.INPUT_OPAQUE, 0
    if position in arguments.frozen:
        flags |= _native.INPUT_FROZEN | (_native.INPUT_VERSIONED if arguments.frozen[position] else 0)
    return flags, _layout.extent(value.fake) if is_static(value.fake) else _native.EXTENT_SYMBOLIC


def _is_number(value: Value) -> bool:
    """Dynamo traces a Python float as a tensor on the default device, but passes it on the CPU."""
    return bool(value.fake.is_cuda and value.fake.dtype == torch.float64 and not value.fake.dim())


def _runner(
    graph: Graph, plan_run: _gpu.PlanRun, plan: "_native.Plan", host: Host, guarded: bool
) -> _torch.Boxed:
    """The function keeps nothing of the FX graph alive, nor of the C graph once that is compiled."""
    bind = graph.sizes.arguments.run if graph.sizes.names else None
    positions, constants = list(graph.inputs), graph.constants
    seed_device = graph.device if graph.is_seeded else None
    unguarded = [
        (i, x) for i, x in graph.inputs.items() if x.storage is not None and (not guarded or _is_number(x))
    ]
    layouts = [(position, value.fake.device, layout_of(value.fake)) for position, value in unguarded]
    others = [
        (i, computed(output)) for i, output in enumerate(graph.outputs) if not isinstance(output, Value)
    ]

    def run(args: list[Any]) -> list[Any]:
        values: Values = {}
        if bind:
            bind(args, values)
        for position, device, layout in layouts:
            if args[position] is not None:
                args[position] = _layout.lay_out(device, *layout(values), args[position])
        if len(args) != len(positions):
            args[:] = [args[position] for position in positions]
        args += constants
        if seed_device is not None:
            # From the device's generator, so its state governs the numbers, under graph capture too.
            args.append(torch.empty((), dtype=torch.int64, device=seed_device).random_())
        if profiler_state[PROFILER_IS_ON]:
            outputs = _native.observe_steps(profiler_range, plan_run, (plan, host, args, values))
        else:
            outputs = plan_run(plan, host, args, values)
        for index, compute in others:
            outputs.insert(index, compute(values))
        return outputs

    return run


class _Interpreter(torch.fx.Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return in_pytorch(target)(*args, **kwargs)


def _run_in_pytorch(module: GraphModule, mutated: set[int], record: Metrics) -> _torch.Boxed:
    for node in module.graph.nodes:
        if (
            node.op == "call_function"
            and not (schema := _torch.describe_operator(node.target)).is_size_arithmetic
        ):
            note_fallback(record, schema.name)

    def run(args: list[Any]) -> Any:
        _layout.check_writes(args, mutated)
        with torch.no_grad(), _torch.autocast_off():
            return _Interpreter(module).boxed_run(args)

    return run

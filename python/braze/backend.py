"""The torch.compile backend."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from braze import _collector

# These import much of PyTorch, during the first call.
with _collector.paused():
    from braze import (
        _cut,
        _layout,
        _native,
        _recording,
        _torch,
        _torch_collector,
        _torch_frame_end,
        _torch_layers,
        _torch_tracing,
        _torch_training,
    )
    from braze._dynamo_nodes import all_nodes, called_name
    from braze._early import EarlyCompilation
    from braze._errors import UnsupportedError
    from braze._metrics import Metrics, end_phase, note_fallback
    from braze._options import Options, parse_options
    from braze._program import Arguments, compile_aten, compile_program, inspectors
    from braze._sizes import is_static
    from braze._torch_mends import mend_calls
    from braze._torch_offload import is_offloaded
    from braze._torch_overlap import careful_merging
    from braze._torch_recorder import NeedsAutograd
    from braze._traced_strides import gradient_layouts, mend_strides
    from braze._traced_writes import keep_written_strides, misread_write

__all__ = ["compile_graph"]

_QUANTIZERS = (torch.quantize_per_tensor, torch.quantize_per_channel, torch.quantize_per_tensor_dynamic)


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph that Dynamo captured. The keywords are torch.compile's own."""
    _frame_pause.register()
    record = _recording.begin_forward(example_inputs, mode, options)
    with _recording.noting_failure(record):
        return _compile(module, example_inputs, parse_options(mode, options), record)


_recording.register(compile_graph)
_frame_pause = _torch_collector.FramePause(compile_graph)


def _compile(
    module: GraphModule, inputs: Sequence[Any], options: Options, record: Metrics
) -> Callable[..., Any]:
    if _torch.takes_lists(inputs):
        return _torch.flatten_lists(
            module, inputs, functools.partial(_compile, options=options, record=record)
        )
    if any(node.target in _QUANTIZERS for node in all_nodes(module)):
        # PyTorch traces it as a float tensor.
        return _uncompiled(module, "a quantized tensor", options, record)
    mend_strides(module)
    mend_calls(module, options.fallback)
    compilers = _Compilers(inputs, options, record)
    with _collector.paused():
        compiled = compilers.directly(module, inputs)
        if not compiled and (write := misread_write(module)):
            return _uncompiled(module, write, options, record)
        if not compiled:
            keep_written_strides(module)
            with careful_merging(module, inputs), gradient_layouts(module):
                compiled = compilers.through_autograd(module, inputs)
    depends_on_storage = compilers.merges_inputs or _names_storage_offset(module)
    if not compilers.mutates and not depends_on_storage:
        return compiled
    sharing = _sharing(inputs) if depends_on_storage else None
    return _heed_overlap(compiled, module, sharing, options, compilers.record)


def _uncompiled(module: GraphModule, cause: str, options: Options, record: Metrics) -> Callable[..., Any]:
    if not options.fallback:
        raise UnsupportedError(f"the graph has {cause}, which here needs fallback=True")
    note_fallback(record, cause)
    _recording.finish(record, "capture")
    return module.forward


@functools.cache
def _decompositions(trains: bool) -> dict[Any, Callable[..., Any]]:
    finer = _torch_training.finer_decompositions() if trains else {}
    return _torch_layers.core_decompositions(_native.operator_is_native) | finer


class _Compilers:
    """Compiles the ATen graphs of one Dynamo graph. It outlives the first call, so it keeps no input."""

    def __init__(self, inputs: Sequence[Any], options: Options, record: Metrics) -> None:
        self.record = record
        self.mutates = self.merges_inputs = False
        self._options = options
        self._early: EarlyCompilation | None = None
        self._parameters = {i for i, x in enumerate(inputs) if isinstance(x, torch.nn.Parameter)}
        # Packing would make them resident.
        self._offloaded = {
            i
            for i, x in enumerate(inputs)
            if options.freeze and isinstance(x, torch.Tensor) and is_offloaded(x)
        }
        self._versioned = {
            i for i, x in enumerate(inputs) if isinstance(x, torch.Tensor) and not x.is_inference()
        }

    def directly(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any] | None:
        """None if the graph needs AOTAutograd."""
        options = self._options
        try:
            trace = _torch_tracing.trace(module, inputs, _decompositions(trains=False))
            # The interpreter would refuse a write only when called, and braze.verify runs parts of graphs.
            if (inspectors or options.reference) and not trace.is_simple:
                raise NeedsAutograd("it has writes or symbols, and is being debugged")
            end_phase(self.record, "capture")
            origins = range(len(inputs))
            frozen = (
                self._frozen(trace.module, origins, trace.static, trace.mutated) if options.freeze else {}
            )
            compiled = compile_program(trace.module, Arguments(trace.mutated, frozen), options, self.record)
        except (NeedsAutograd, UnsupportedError) as error:
            self.record.aot_autograd_reason = str(error)
            return None
        self.mutates = bool(trace.mutated)
        return trace.as_function(compiled)

    def through_autograd(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        trains = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)
        return _torch.capture(
            module,
            inputs,
            _decompositions(trains=trains),
            inference=functools.partial(self.forward, trains=False),
            forward=functools.partial(self.forward, trains=True),
            backward=self.backward,
            partition=self.partition,
        )

    def forward(self, module: GraphModule, trains: bool) -> _torch.Boxed:
        end_phase(self.record, "capture")
        _torch_training.keep_saved_tensors()
        mutated = _torch.mutated_positions(module)
        self.merges_inputs = _torch.merges_inputs(module)
        self.mutates = bool(mutated) or self.merges_inputs
        origins, static = _torch.dynamo_positions(module), _torch.static_positions()
        freeze = self._options.freeze and not trains
        frozen = self._frozen(module, origins, static, mutated) if freeze else {}
        return compile_aten(module, Arguments(mutated, frozen, saved=trains), self._options, self.record)

    def partition(
        self, module: GraphModule, inputs: Any, *, num_fwd_outputs: int, **hints: Any
    ) -> tuple[GraphModule, GraphModule]:
        static = hints.get("static_lifetime_input_indices") or ()
        joint = _torch_training.Joint(module, inputs, num_fwd_outputs, static)
        forward, backward = _cut.partition(joint, self._options, self.record)
        self._early = EarlyCompilation.start(backward, self._options)
        return forward, backward

    def backward(self, module: GraphModule) -> _torch.Boxed:
        # With symbolic sizes this runs before the frame ends. The forward graph's record must come first.
        _torch_frame_end.catch_up()
        with _recording.backward(self.record, module) as record:
            record.quantization_rewrites = self.record.quantization_rewrites
            with self._early.awaited(record) if self._early else contextlib.nullcontext():
                return _first_order(compile_aten(module, Arguments(guarded=False), self._options, record))

    def _frozen(
        self, module: GraphModule, origins: Sequence[int | None], static: set[int], mutated: set[int]
    ) -> dict[int, bool]:
        """`origins` has the position in Dynamo's graph of each input, and `static` those of a module."""
        nodes = module.graph.find_nodes(op="placeholder")
        return {
            position: origin in self._versioned
            for position, (origin, node) in enumerate(zip(origins, nodes, strict=True))
            if (origin in self._parameters or (position in static and _only_batch_norm_reads(node)))
            and position not in mutated
            and origin not in self._offloaded
            and _layout.is_plain(node.meta["val"])
            and is_static(node.meta["val"])
        }


def _only_batch_norm_reads(node: Node) -> bool:
    return bool(node.users) and all("batch_norm" in str(user.target) for user in node.users)


def _first_order(backward: _torch.Boxed) -> _torch.Boxed:
    """AOTAutograd refuses a second derivative only if a saved tensor requires a gradient, and then turns
    gradients off for the call. Otherwise it would treat this pass's results as constants."""

    def run(args: list[Any]) -> Sequence[Any]:
        if torch.is_grad_enabled():
            raise UnsupportedError(
                "double backward (create_graph=True) through a compiled graph is unsupported"
            )
        return backward(args)

    return run


def _names_storage_offset(module: GraphModule) -> bool:
    """Such a graph is right only while its inputs start where they did, which Dynamo does not guard."""
    return any(
        "as_strided" in called_name(node)
        and (len(node.args) > 3 or node.kwargs.get("storage_offset") is not None)
        for node in all_nodes(module)
    )


def _sharing(inputs: Sequence[Any]) -> list[tuple[int, int]]:
    """For each tensor, the first input with the same storage, and where in the storage it starts."""
    first: dict[int, int] = {}
    return [
        (first.setdefault(_torch.storage_identity(x), position), x.storage_offset())
        for position, x in enumerate(inputs)
        if _layout.is_strided(x)
    ]


def _heed_overlap(
    compiled: Callable[..., Any],
    module: GraphModule,
    sharing: list[tuple[int, int]] | None,
    options: Options,
    record: Metrics,
) -> Callable[..., Any]:
    """A functional graph is right only while its mutated inputs overlap others just as they did when traced.

    Dynamo does not guard that, so any other call runs Dynamo's graph, which still has the writes in order.
    """

    def run(*args: Any) -> Any:
        if sharing is None or sharing == _sharing(args):
            try:
                return compiled(*args)
            except _layout.InputsOverlap:
                pass
        if not options.fallback:
            raise UnsupportedError(
                "the inputs overlap or lie in their storages unlike when traced, which needs fallback=True"
            )
        note_fallback(record, "overlapping inputs")
        return module(*args)

    return run

"""What braze.verify does: one call of a function, made in several ways."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from braze import _layout, _metrics, _native, _torch_observe
from braze._accuracy import Float64, Results, State, first_difference, in_float64, named_leaves
from braze._minify import inspecting, minify
from braze._verify import Verification

# Gives the tensor that a run used in place of this one.
Twin = Callable[[torch.Tensor], torch.Tensor]


def _tensors(label: str, value: object) -> list[tuple[str, torch.Tensor]]:
    return [(name, x) for name, x in named_leaves(label, value) if isinstance(x, torch.Tensor)]


def _graph_leaves(outputs: list[torch.Tensor], since: int) -> list[torch.Tensor]:
    """What a backward pass from these would give gradients to, without entering older graphs."""
    nodes: list[Any] = [x.grad_fn for x in outputs if x.grad_fn]
    seen = {None, *nodes}
    for node in nodes:
        if _torch_observe.autograd_time(node) >= since:
            fresh = dict.fromkeys(after for after, _ in node.next_functions if after not in seen)
            seen.update(fresh)
            nodes += fresh
    return [node.variable for node in nodes if hasattr(node, "variable")]


def _strides(x: torch.Tensor) -> str:
    return str([stride if size > 1 else 0 for size, stride in zip(x.shape, x.stride(), strict=True)])


class _Trial:
    """One function and its arguments, run in several ways from the same state."""

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._arguments = args, kwargs
        named = _tensors("args", args) + _tensors("kwargs", kwargs)
        self._tensors = {id(x): x for _, x in named}
        # An argument from an earlier computation is cut off from it.
        self._stand_ins = {id(x): x.detach().requires_grad_() for _, x in named if x.grad_fn}
        named += [(name, self._stand_ins[id(x)]) for name, x in named if x.grad_fn]
        if isinstance(owner := getattr(fn, "__self__", fn), torch.nn.Module):
            named += _torch_observe.named_weights(owner)
        self._names = {id(x): name for name, x in reversed(named)}
        self._leaves: list[torch.Tensor] | None = None
        self._runs_own_backward = False
        self._start = _torch_observe.autograd_time()
        with torch.compiler.set_stance("force_eager"):
            # The first call may make state that later ones change, as an optimizer's does.
            self._find_state(fn)
            self._find_state(fn)
            # Watching sends some operators down other paths, so it takes another run to get eager's results.
            self.expected = self._results(fn)
            self.exact = in_float64(lambda mode: self._results(fn, mode), self.expected, self.state)

    def _find_state(self, fn: Callable[..., Any]) -> None:
        self.state = State()
        try:
            with self.state:
                self._call(fn)
            self._changed = self.state.changed()
        finally:
            self.state.restore()

    def _call(self, fn: Callable[..., Any]) -> Any:
        """Containers and other objects are copied, so that a cache which grows starts afresh each time."""
        kept: dict[int, Any] = self._tensors | {key: x.clone() for key, x in self._stand_ins.items()}
        kept |= {id(x): x for x in _torch_observe.pytree.tree_leaves(self._arguments) if callable(x)}
        args, kwargs = copy.deepcopy(self._arguments, kept)
        return fn(*args, **kwargs)

    def _name(self, x: torch.Tensor, number: int) -> str:
        return self._names.get(id(x), f"tensor {number} {list(x.shape)}")

    def _gradients(self, output: Any, twin: Twin) -> Results:
        live = [x for _, x in _tensors("", output) if x.requires_grad and x.is_floating_point()]
        is_first = self._leaves is None
        if self._leaves is None:
            self._leaves = _graph_leaves(live, self._start)
        if not (live and self._leaves):
            return {}
        leaves = list(map(twin, self._leaves))
        gradients = tuple(None if x.grad is None else x.grad.clone() for x in leaves)
        # Quarters are the same in every dtype.
        generator = torch.Generator().manual_seed(0)
        seeds = [torch.randint(-4, 5, x.shape, generator=generator, device="cpu").to(x) / 4 for x in live]
        try:
            if not self._runs_own_backward:
                gradients = torch.autograd.grad(live, leaves, seeds, materialize_grads=True)
        except RuntimeError:
            if not is_first:
                raise
            # Eager has no graph left to go back through, so the gradients to compare are the function's own.
            self._runs_own_backward = True
        return {f"gradient of {self._name(x, i)}": gradients[i] for i, x in enumerate(self._leaves)}

    def _collect(self, output: Any, twin: Twin) -> Results:
        results: Results = {}
        for name, x in named_leaves("output", output):
            results[name] = x.detach().clone() if isinstance(x, torch.Tensor) else x
            if _layout.is_strided(x) and x.numel():
                results[f"strides of {name}"] = _strides(x)
        for number, x in enumerate(self._changed):
            results[f"{self._name(x, number)} afterwards"] = twin(x).detach().clone()
        return results | self._gradients(output, twin)

    def _results(self, fn: Callable[..., Any], mode: Float64 | None = None) -> Results:
        try:
            with mode or contextlib.nullcontext():
                output = self._call(fn)
            return self._collect(output, mode.widen if mode else lambda x: x)
        finally:
            self.state.restore()

    def run(self, compiled: Callable[..., Any]) -> tuple[str, str] | None:
        """The first result that differs from eager's, and how."""
        with _torch_observe.compiling_without_limit():
            return first_difference(self._results(compiled), self.expected, self.exact)


def _departs(compiled: Callable[..., Any], inputs: list[Any]) -> bool:
    with torch.no_grad():
        return _Trial(compiled, tuple(inputs), {}).run(compiled) is not None


def _explain(trial: _Trial, compiled: Callable[..., Any], failure: Verification) -> Verification:
    if "cuda" in trial.state.draws:
        note = "On a GPU, compiled code draws other random numbers than eager does. Verify it in eval mode."
        return dataclasses.replace(failure, note=note)
    with inspecting() as (suspects, own_operators):
        trial.run(compiled)
    if own_operators and not suspects:
        note = (
            f"PyTorch cannot run {', '.join(sorted(own_operators))}, so their graphs were not searched. "
            "Verify it without fp8 activations, and with fallback=True if it draws random numbers."
        )
        return dataclasses.replace(failure, note=note)
    if not suspects:
        note = (
            "Each graph agrees with PyTorch's run of that graph, so the cause is in how PyTorch captured the "
            'function, or is rounding that adds up between graphs. Try backend="aot_eager".'
        )
        return dataclasses.replace(failure, note=note)
    finding = minify(suspects[0], _departs)
    remark = None if suspects[0].is_forward else "That operator is in the backward pass of that line."
    return dataclasses.replace(failure, **finding._asdict(), note=remark)


def verify(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Verification:
    compiled = fn if _torch_observe.is_compiled(fn) else torch.compile(fn, backend="braze")
    trial = _Trial(fn, args, kwargs)
    steps: list[str | None] = []
    # Observing changes how the steps run, so it waits for a second call.
    found = trial.run(compiled) or _native.observe_steps(steps.append, trial.run, (compiled,))
    if found:
        with _metrics.unrecorded():
            return _explain(trial, compiled, Verification(False, *found))
    return Verification(True, note=None if steps else "But no compiled step ran: see braze.metrics().")

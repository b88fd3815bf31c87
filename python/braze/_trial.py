"""What braze.verify does: one call of a function, made in several ways."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from braze import _layout, _metrics, _torch_observe
from braze._accuracy import Float64, Results, State, first_difference, in_float64, named_leaves
from braze._minify import inspecting, minify
from braze._verify import Verification


def _tensors(value: object) -> list[tuple[str, torch.Tensor]]:
    return [(name, x) for name, x in named_leaves("", value) if isinstance(x, torch.Tensor)]


def _graph_leaves(outputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors that a backward pass from these would give gradients to."""
    nodes: list[Any] = [x.grad_fn for x in outputs]
    seen = set(nodes)
    for node in nodes:
        fresh = [after for after, _ in getattr(node, "next_functions", ()) if after not in seen]
        seen.update(fresh)
        nodes += dict.fromkeys(fresh)
    return [node.variable for node in nodes if hasattr(node, "variable")]


class _Trial:
    """One function and its arguments, run in several ways from the same state."""

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._arguments = args, kwargs
        named = [*named_leaves("args", args), *named_leaves("kwargs", kwargs)]
        if isinstance(owner := getattr(fn, "__self__", fn), torch.nn.Module):
            named += [
                (k.replace("_orig_mod.", ""), x)
                for k, x in (*owner.named_parameters(), *owner.named_buffers())
            ]
        self._names = {id(x): name for name, x in reversed(named)}
        self._leaves: list[torch.Tensor] | None = None
        self._changed: list[torch.Tensor] = []
        self.state = State()
        with torch.compiler.set_stance("force_eager"):
            # Watching sends some operators down other paths, so this run's results are not used.
            try:
                with self.state:
                    self._call(fn)
                self._changed = self.state.changed()
            finally:
                self.state.restore()
            self.expected = self._results(fn)
            self.exact = in_float64(lambda mode: self._results(fn, mode))

    def _call(self, fn: Callable[..., Any]) -> Any:
        """Containers and other objects are copied, so that a cache which grows starts afresh each time."""
        kept: dict[int, Any] = {id(x): x for _, x in _tensors(self._arguments)}
        kept |= {id(x): x for x in _torch_observe.pytree.tree_leaves(self._arguments) if callable(x)}
        args, kwargs = copy.deepcopy(self._arguments, kept)
        return fn(*args, **kwargs)

    def _name(self, x: torch.Tensor, number: int) -> str:
        return self._names.get(id(x), f"tensor {number} {list(x.shape)}")

    def _collect(self, output: Any, twin: Callable[[torch.Tensor], torch.Tensor]) -> Results:
        results: Results = {}
        for name, x in named_leaves("output", output):
            results[name] = x.detach().clone() if isinstance(x, torch.Tensor) else x
            if _layout.is_strided(x) and x.numel():
                results[f"strides of {name}"] = str(
                    [s if n > 1 else 0 for n, s in zip(x.shape, x.stride(), strict=True)]
                )
        for number, x in enumerate(self._changed):
            results[f"{self._name(x, number)} afterwards"] = twin(x).detach().clone()

        live = [x for _, x in _tensors(output) if x.requires_grad and x.is_floating_point()]
        if self._leaves is None:
            self._leaves = _graph_leaves(live)
        if live and self._leaves:
            # Whole numbers are the same in every dtype.
            generator = torch.Generator().manual_seed(0)
            seeds = [torch.randint(-4, 5, x.shape, generator=generator, device="cpu").to(x) / 4 for x in live]
            gradients = torch.autograd.grad(
                live, list(map(twin, self._leaves)), seeds, materialize_grads=True
            )
            for number, (leaf, gradient) in enumerate(zip(self._leaves, gradients, strict=True)):
                results[f"gradient of {self._name(leaf, number)}"] = gradient
        return results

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
    if trial.state.draws_on_gpu:
        note = "On a GPU, compiled code draws other random numbers than eager does. Verify it in eval mode."
        return dataclasses.replace(failure, note=note)
    with inspecting() as suspects:
        trial.run(compiled)
    if not suspects:
        note = (
            "Each graph agrees with PyTorch's run of that graph, so the cause is in how PyTorch captured the "
            'function, or is rounding that adds up between graphs. Try backend="aot_eager".'
        )
        return dataclasses.replace(failure, note=note)
    finding = minify(suspects[0], _departs)
    note = None if suspects[0].is_forward else "That operator is in the backward pass of that line."
    return dataclasses.replace(failure, **finding._asdict(), note=note)


def verify(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Verification:
    compiled = fn if _torch_observe.is_compiled(fn) else torch.compile(fn, backend="braze")
    trial = _Trial(fn, args, kwargs)
    found = trial.run(compiled)
    if not found:
        note = None if trial.exact or not trial.expected else "The function does not run in float64."
        return Verification(True, note=note)
    with _metrics.unrecorded():
        return _explain(trial, compiled, Verification(False, *found))

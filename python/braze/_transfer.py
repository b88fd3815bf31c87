"""Moves the CPU tensors of a graph that runs on a GPU. C sees every tensor on that GPU."""

from collections.abc import Collection, Sequence
from typing import Any

import torch

from braze import _layout
from braze._graph import Call, Graph, Value

# The attribute of a GPU storage that names a CPU tensor with the same bytes from its first element on.
_ORIGINAL = "braze_original"


def is_displaced(value: object) -> bool:
    return isinstance(value, Value) and value.storage is not None and value.fake.is_cpu


def upload(tensor: torch.Tensor, device: torch.device, *, stays_equal: bool) -> torch.Tensor:
    """A copy with the same strides, made without waiting for the GPU where CUDA allows."""
    source = tensor.detach()
    if source.dim() == 0:
        copy = torch.full((), source.item(), dtype=source.dtype, device=device)
    else:
        span = source.as_strided((_layout.extent(source) // source.itemsize,), (1,))
        # CUDA has read pageable memory by the time that the call returns.
        copy = span.to(device, non_blocking=not span.is_pinned()).as_strided(source.shape, source.stride())
    if stays_equal:
        setattr(copy.untyped_storage(), _ORIGINAL, tensor)
    return copy


def download(tensor: torch.Tensor, *, is_final: bool) -> torch.Tensor:
    """Tensors that share a storage which will not change again share one on the CPU too."""
    storage = tensor.untyped_storage()
    layout, offset = (tensor.shape, tensor.stride(), tensor.dtype), int(tensor.storage_offset())
    original: torch.Tensor | None = getattr(storage, _ORIGINAL, None)
    if original is None:
        original = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage).cpu()
        if is_final:
            setattr(storage, _ORIGINAL, original)
    elif not offset and layout == (original.shape, original.stride(), original.dtype):
        return original
    return _layout.alias(tuple(tensor.shape), tensor.stride(), tensor.dtype, original, offset)


class CallTransfers:
    """Gives a fallback call its CPU operands on the CPU, and takes its CPU results to the GPU."""

    def __init__(self, call: Call, device: torch.device, read_natively: Collection[int]) -> None:
        self._device = device
        self._operands = [index for index, value in enumerate(call.operands) if is_displaced(value)]
        # A kernel may overwrite what it reads.
        self._results = {
            index: value.handle not in read_natively
            for index, value in enumerate(call.results)
            if is_displaced(value)
        }

    def before(self, operands: Sequence[Any]) -> Sequence[Any]:
        moved = list(operands)
        for index in self._operands:
            if moved[index] is not None:
                moved[index] = download(moved[index], is_final=False)
        return moved

    def after(self, results: list[Any], wanted: Sequence[bool]) -> None:
        for index, stays_equal in self._results.items():
            if wanted[index] and _layout.is_plain(results[index], _layout.CPU):
                results[index] = upload(results[index], self._device, stays_equal=stays_equal)


class GraphTransfers:
    """Does the same for the graph's inputs and outputs, both counted as C counts them."""

    def __init__(self, graph: Graph) -> None:
        self._device = graph.device
        written = {
            call.operands[0].base for call in graph.calls if call.target is torch.ops.aten.copy_.default
        }
        self._inputs = {
            index: value.base in written
            for index, value in enumerate(graph.inputs.values())
            if is_displaced(value)
        }
        outputs = [output for output in graph.outputs if isinstance(output, Value)]
        self._outputs = [index for index, output in enumerate(outputs) if is_displaced(output)]

    def __bool__(self) -> bool:
        return bool(self._inputs or self._outputs)

    def before(self, inputs: list[Any], mutated: Collection[int]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Returns each input that the program writes, with its copy."""
        present = [index for index in self._inputs if inputs[index] is not None]
        # The copies will overlap nothing, so C cannot check this.
        for index in present:
            for other in present if index in mutated else ():
                if other != index and _layout.spans_meet(inputs[index], inputs[other]):
                    _layout.check_disjoint(inputs[index], inputs[other])
        written = []
        for index in present:
            original = inputs[index]
            inputs[index] = upload(original, self._device, stays_equal=not self._inputs[index])
            if self._inputs[index]:
                written.append((original, inputs[index]))
        return written

    def after(self, outputs: list[Any], written: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        for original, copy in written:
            original.data.copy_(copy)
            setattr(copy.untyped_storage(), _ORIGINAL, original)
        for index in self._outputs:
            if outputs[index] is not None:
                outputs[index] = download(outputs[index], is_final=True)

"""PyTorch's tensors and containers in a loaded model's calls.

This is imported only once the user has imported PyTorch. Unlike _torch.py, it does not import Dynamo.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import _pytree as pytree

from braze import _native
from braze._arrays import DTYPES, Place
from braze._errors import InvalidArgumentError, OutOfMemoryError
from braze._torch_cuda import shared_cuda
from braze._torch_subclasses import is_wrapper, plain_parts

if TYPE_CHECKING:
    from braze._native import Method, View

_DTYPES = {getattr(torch, name): number for name, number in DTYPES.items()}
_from_dlpack = torch._C._from_dlpack


@dataclass(frozen=True)
class Container:
    """A class that is registered with PyTorch, and the context that it had at export."""

    type: Any
    context: Any
    flatten: Callable[[Any], tuple[list[Any], Any]]
    unflatten: Callable[[list[Any], Any], Any]


def find_container(spec: dict[str, Any]) -> Container | None:
    names = [spec["type"], *([spec["context"]] if spec["type"] == "collections.namedtuple" else [])]
    if not all(name in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE for name in names):
        return None
    leaf: dict[str, Any] = {"type": None, "context": None, "children_spec": []}
    node = pytree.treespec_loads(
        json.dumps([1, spec | {"children_spec": [leaf] * len(spec["children_spec"])}])
    )
    functions = pytree.SUPPORTED_NODES[node.type]
    kind = node.type if isinstance(node.type, type) else node.context
    return Container(kind, node.context, functions.flatten_fn, functions.unflatten_fn)


def view_tensor(tensor: torch.Tensor, place: Place, gpu: int) -> tuple["View", torch.Tensor]:
    """Returns the view, and what keeps its memory. `gpu` is the method's, or -1."""
    dtype = _DTYPES.get(tensor.dtype)
    if dtype is None:
        raise place.refuse(f"a tensor of {tensor.dtype}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise place.refuse("a sparse or nested tensor")
    on_gpu = not tensor.is_cpu
    if on_gpu and not (tensor.is_cuda and tensor.get_device() == gpu):
        device = f"cuda:{gpu}" if gpu >= 0 else "the CPU"
        raise InvalidArgumentError(f"{place.label} is on {tensor.device}, but the method runs on {device}")
    if tensor.is_neg():
        place.allow_copy("be lazily negated")
        tensor = tensor.resolve_neg()
    address = tensor.data_ptr()
    if not address and tensor.numel():
        raise place.refuse(f"a {type(tensor).__name__} with no memory of its own")
    return (address, dtype, tensor.shape, tensor.stride(), on_gpu), tensor


def take_apart(name: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    """The parts of a tensor subclass, by the names that decomposing a program gives them. Otherwise empty."""
    module, dot, attribute = name.rpartition(".")
    parts = plain_parts(tensor) if is_wrapper(tensor) else []
    return {f"{module}{dot}parametrizations.{attribute}.original{i}": part for i, part in enumerate(parts)}


def _call_on_gpu(method: "Method", views: tuple[Any, ...], gpu: int) -> list[Any] | None:
    cuda = shared_cuda()
    previous = cuda.enter(gpu)
    try:
        return _native.method_call(method, views, True, 0, cuda.settings(gpu))
    except OutOfMemoryError as error:
        raise torch.OutOfMemoryError(f"CUDA {error}") from None
    finally:
        if previous != gpu:
            cuda.leave(previous)


def call(
    method: "Method", views: tuple[Any, ...], gpu: int, threads: int, dtypes: list[str | None]
) -> list[Any]:
    """The outputs are left on `gpu`, unless that is -1. `dtypes` has None for each that is no tensor."""
    if gpu < 0:
        outputs = _native.method_call(method, views, True, threads or torch.get_num_threads())
    else:
        outputs = _call_on_gpu(method, views, gpu)
    assert outputs is not None
    for index, dtype in enumerate(dtypes):
        if dtype:
            tensor = _from_dlpack(outputs[index])
            outputs[index] = tensor.view(getattr(torch, dtype)) if dtype.startswith("float8") else tensor
    return outputs


def note_written(tensor: torch.Tensor) -> None:
    torch.autograd.graph.increment_version(tensor)


def wait_for(gpu: int) -> None:
    torch.cuda.current_stream(gpu).synchronize()

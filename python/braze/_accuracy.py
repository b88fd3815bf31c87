"""Runs a function eagerly, in float64 and compiled from the same state, and compares what each gives."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy
import torch
from torch.overrides import TorchFunctionMode

from braze import _layout, _native, _torch
from braze._torch_observe import TorchDispatchMode, pytree

# What a run gave, by names such as "output['logits']".
Results = dict[str, Any]

_NARROW = (torch.float16, torch.bfloat16, torch.float32)
_NARROWING = (torch.Tensor.half, torch.Tensor.bfloat16, torch.Tensor.float)
_DEEPEST_OBJECT = 8


def _has_memory(x: object) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and _layout.is_strided(x) and not x.is_meta  # type: ignore[attr-defined]


def _whole(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """All of the tensor's storage."""
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(tensor.untyped_storage())


def copy_with_layout(tensor: Any) -> Any:
    if not _has_memory(tensor) or _torch.is_lazy(tensor):
        return tensor
    storage = _whole(tensor, tensor.dtype).clone()
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class State(TorchDispatchMode):
    """Finds the memory that a function changes, in its arguments or anywhere else, and puts it back.

    Schemas do not admit to every write, batch norm's for one. So it copies whatever the function touches.
    """

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        self._generators = [(x, x.get_state()) for x in (torch.default_generator, *gpus)]
        self._made: set[int] = set()
        # By storage: the first tensor seen in it, and its bytes at that time.
        self._before: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        # The types of the devices that have drawn random numbers, as of the last `restore`.
        self.draws: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaves = pytree.tree_leaves((args, kwargs))
        self._generators += [(x, x.get_state()) for x in leaves if isinstance(x, torch.Generator)]
        for x in filter(_has_memory, leaves):
            storage = _torch.storage_identity(x)
            if storage not in self._made and storage not in self._before:
                self._before[storage] = x, _whole(x, torch.uint8).clone()
        result = func(*args, **kwargs or {})
        made = map(_torch.storage_identity, filter(_has_memory, pytree.tree_leaves(result)))
        self._made.update(storage for storage in made if storage not in self._before)
        return result

    def changed(self) -> list[torch.Tensor]:
        """After the run. Forgets the rest."""
        self._before = {
            storage: (x, old)
            for storage, (x, old) in self._before.items()
            if not torch.equal(_whole(x, torch.uint8), old)
        }
        return [x for x, _ in self._before.values()]

    def restore(self) -> None:
        for x, old in self._before.values():
            _whole(x, torch.uint8)[: len(old)] = old
        for generator, state in reversed(self._generators):
            if not torch.equal(generator.get_state(), state):
                self.draws.add(generator.device.type)
                generator.set_state(state)


class Float64(TorchFunctionMode):
    """Computes in float64 whatever would be in a narrower float, on copies of the tensors that it meets."""

    def __init__(self) -> None:
        super().__init__()
        self._storages: dict[tuple[int, torch.dtype], torch.Tensor] = {}
        self._twins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def widen(self, x: Any) -> Any:
        if isinstance(x, torch.dtype):
            return torch.float64 if x in _NARROW else x
        if not isinstance(x, torch.Tensor) or x.dtype not in _NARROW:
            return x
        if id(x) not in self._twins:
            self._twins[id(x)] = x, self._copy(x).requires_grad_(x.requires_grad)
        return self._twins[id(x)][1]

    def _copy(self, x: torch.Tensor) -> torch.Tensor:
        if not _has_memory(x) or _torch.is_lazy(x):
            return x.detach().double()
        # Tensors that share memory go on sharing it.
        key = _torch.storage_identity(x), x.dtype
        if key not in self._storages:
            self._storages[key] = _whole(x, x.dtype).double()
        return self._storages[key].as_strided(x.shape, x.stride(), x.storage_offset()).detach()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = pytree.tree_map(self.widen, (args, kwargs or {}))
        result = (torch.Tensor.double if func in _NARROWING else func)(*args, **kwargs)
        # Such as torch.ones(3), which has the default dtype.
        return result.double() if isinstance(result, torch.Tensor) and result.dtype in _NARROW else result


def named_leaves(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The tensors and numbers in containers, and in the attributes of objects such as a key-value cache."""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, numpy.ndarray | numpy.generic | float):
        with contextlib.suppress(TypeError):
            yield name, torch.from_numpy(numpy.array(value))
    elif value is None or isinstance(value, int | str | complex):
        yield name, value
    elif depth == _DEEPEST_OBJECT or callable(value):
        return
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from named_leaves(f"{name}[{key!r}]", item, depth + 1)
    else:
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        for key in [field.name for field in fields] or list(getattr(value, "__dict__", ())):
            yield from named_leaves(f"{name}.{key}", getattr(value, key), depth + 1)


def _on_host(x: torch.Tensor) -> torch.Tensor:
    x = x.detach()
    if x.is_nested:
        x = torch.cat([part.flatten() for part in x.unbind()])
    x = x.to_dense().dequantize() if x.is_quantized else x.to_dense()
    x = x.resolve_conj().resolve_neg().cpu()
    if _torch.is_lazy(x):  # only a tensor of zeros still is
        x = torch.zeros(x.shape, dtype=x.dtype, device="cpu")
    x = torch.view_as_real(x) if x.is_complex() else x
    return x if _layout.is_plain(x) and _has_memory(x) and x.data_ptr() else x.flatten().double() + 0


def _describe(x: torch.Tensor) -> "_native.View":
    return x.data_ptr(), _layout.DTYPE_CODES[x.dtype], tuple(x.shape), x.stride(), False


def difference(actual: Any, expected: Any, exact: Any = None) -> str | None:
    """In words, or None if `actual` is as good as `expected`. The rule itself is braze_compare."""
    if not (isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor)):
        same = type(actual) is type(expected) and actual == expected
        return None if same else f"it is {actual!r} instead of {expected!r}"
    for name in ("device", "layout", "dtype"):
        if getattr(actual, name) != getattr(expected, name):
            return f"the {name} is {getattr(actual, name)} instead of {getattr(expected, name)}"
    actual, expected = _on_host(actual), _on_host(expected)
    exact = _on_host(exact) if isinstance(exact, torch.Tensor) else expected
    fits = exact.dtype == torch.float64 and exact.shape == expected.shape
    return _native.compare(_describe(actual), _describe(expected), _describe(exact) if fits else None)


def first_difference(actual: Results, expected: Results, exact: Results) -> tuple[str, str] | None:
    """The name of a result, and how it differs."""
    for name in expected | actual:
        if name not in actual or name not in expected:
            return name, f"only {'eager' if name in expected else 'compiled code'} gives it"
        if found := difference(actual[name], expected[name], exact.get(name)):
            return name, found
    return None


def _resembles(exact: Any, expected: Any) -> bool:
    if not (isinstance(exact, torch.Tensor) and isinstance(expected, torch.Tensor)):
        return False
    exact, expected = (_on_host(x).double().nan_to_num(0, 0, 0) for x in (exact, expected))
    return exact.shape == expected.shape and bool((exact - expected).norm() <= exact.norm() / 4)


def in_float64(run: Callable[[Float64], Results], expected: Results, state: State) -> Results:
    """Nothing if the function cannot be run so, as when a custom operator lacks a float64 kernel."""
    try:
        exact = run(Float64())
    except Exception:
        return {}
    # Where float64 has drawn other random numbers, eager's "error" would excuse anything.
    return {name: x for name, x in exact.items() if not state.draws or _resembles(x, expected.get(name))}

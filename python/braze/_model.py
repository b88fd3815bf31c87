"""braze.load, and the model that it returns. Nothing here imports PyTorch unless the user has."""

import difflib
import functools
import io
import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any

from braze import _native, _tokens
from braze._arrays import EXTENDED_DTYPES, Place, extended_dtype, is_tensor, view_array, view_scalar
from braze._errors import InvalidArgumentError
from braze._offload import parse_budget
from braze._trees import Signature

if TYPE_CHECKING:
    from typing_extensions import Self

Location = str | os.PathLike[str] | IO[bytes]

_ZIP_MARK = b"PK\3\4"


@functools.cache
def _torch_side() -> ModuleType:
    from braze import _torch_tensors

    return _torch_tensors


class Model:
    """One method of a package. Any number of threads may call it at once."""

    metadata: dict[str, str]
    """The strings that were stored in the package."""
    weight_names: list[str]
    """The state_dict names that `load_weights` takes."""
    target: str
    """The target that was picked for this machine, such as "x86-64-v3" or "sm_90"."""

    def __init__(self, handle: "_native.Model", name: str, threads: int) -> None:
        self._name, self._threads = name, threads
        self._adopt(handle)
        manifest = json.loads(_native.model_manifest(handle))
        method = next(method for method in manifest["methods"] if method["name"] == name)
        self.metadata = manifest["metadata"] | method.get("metadata", {})
        self.weight_names = [weight["name"] for weight in method["weights"] if weight["kind"] != "constant"]
        self._weights = {weight["name"]: weight for weight in method["weights"]}
        self._signature = Signature(method)
        self._inputs = [
            Place(f'the input "{port["name"]}"', port.get("dtype"), "written" in port, "written" in port)
            for port in method["inputs"]
        ]
        self._output_dtypes = [port.get("dtype") for port in method["outputs"]]
        self._extended = [(i, name) for i, name in enumerate(self._output_dtypes) if name in EXTENDED_DTYPES]

    def _adopt(self, handle: "_native.Model") -> None:
        self._handle = handle
        self._method, self.target, self._gpu = _native.model_method(handle, self._name)
        # What keeps each borrowed weight's memory, and a lock that keeps this in step with the runtime.
        self._borrowed: dict[str, object] = {}
        self._lock = threading.Lock()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the arguments of the exported function, and returns its result.

        If any input is a PyTorch tensor, so are the outputs. Otherwise they are NumPy arrays.
        """
        signature = self._signature
        leaves = (
            args if len(args) == signature.plain_count and not kwargs else signature.flatten(args, kwargs)
        )
        outputs = None if self._extended else _native.method_call(self._method, leaves)
        if outputs is None:
            outputs = self._call_with_views(leaves, always_torch=False)
        return outputs[0] if signature.result.is_leaf else signature.result.unflatten(iter(outputs))

    def _call_for_torch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Gives tensors on the method's device, whatever the inputs are."""
        outputs = self._call_with_views(self._signature.flatten(args, kwargs), always_torch=True)
        return self._signature.result.unflatten(iter(outputs))

    def _call_with_views(self, leaves: tuple[Any, ...], always_torch: bool) -> list[Any]:
        views, owners, written = [], [], []
        for_torch, gpu = always_torch, self._gpu if always_torch else -1
        for value, place in zip(leaves, self._inputs, strict=True):
            if is_tensor(value):
                view, value = _torch_side().view_tensor(value, place, self._gpu)
                for_torch, gpu = True, self._gpu if view[-1] else gpu
                if place.written:
                    written.append(value)
            elif place.dtype:
                view, value = view_array(value, place)
            else:
                view = view_scalar(value, place)
            views.append(view)
            owners.append(value)
        if not for_torch:
            return self._call_for_numpy(tuple(views))
        for tensor in written:
            _torch_side().note_written(tensor)
        outputs: list[Any] = _torch_side().call(
            self._method, tuple(views), gpu, self._threads, self._output_dtypes
        )
        return outputs

    def _call_for_numpy(self, views: tuple[Any, ...]) -> list[Any]:
        dtypes = [(index, extended_dtype(name)) for index, name in self._extended]
        outputs = _native.method_call(self._method, views, False)
        assert outputs is not None
        for index, dtype in dtypes:
            outputs[index] = outputs[index].view(dtype)
        return outputs

    def generate(
        self,
        ids: Any,
        *,
        max_new_tokens: int,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_ids: int | Iterable[int] | None = None,
        on_token: Callable[[int], object] | None = None,
    ) -> Any:
        """Continues a prompt with a package from `package_decoder`, and returns the prompt and the new ids.

        `ids` is a list, an array or a tensor, of one row or several, and so is the result. Unless
        `temperature`, `top_k` or `top_p` is given, the likeliest token is picked. `stop_ids` replaces the
        model's end of text. `on_token` gets each new id, and may return False to stop.
        """
        request = _tokens.Request(max_new_tokens, temperature, top_k, top_p, seed, stop_ids, on_token)
        return _tokens.generate(self._handle, ids, request, self.metadata)

    def _plain_weights(self, mapping: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for given, whole in mapping.items():
            parts = _torch_side().take_apart(given, whole) if is_tensor(whole) else {}
            for name, value in (parts or {given: whole}).items():
                if name not in self._weights:
                    nearest = difflib.get_close_matches(str(name), self._weights, 1)
                    hint = f'; the nearest is "{nearest[0]}"' if nearest else ""
                    raise InvalidArgumentError(f'the method "{self._name}" has no weight "{given}"{hint}')
                yield name, value

    def load_weights(self, mapping: Mapping[str, Any], *, strict: bool = True, borrow: bool = False) -> None:
        """Replaces weights by tensors or arrays, named as in a state_dict. After an error none has changed.

        With `strict`, every parameter must be given. An unknown name is always an error. With `borrow`
        nothing is copied: each call reads the given memory, so the owner's in-place edits show.
        """
        pairs, owners = [], {}
        for name, value in self._plain_weights(mapping):
            weight = self._weights[name]
            place = Place(
                f'the weight "{name}"', weight["dtype"], borrow, borrow and weight.get("state", False)
            )
            if is_tensor(value):
                # An alias keeps the memory even after `weight.data = other`.
                view, owners[name] = _torch_side().view_tensor(value.detach(), place, self._gpu)
            else:
                view, owners[name] = view_array(value, place)
            pairs.append((name, view))
        if any(view[-1] for _, view in pairs):
            _torch_side().wait_for(self._gpu)
        with self._lock:
            _native.method_set_weights(self._method, tuple(pairs), strict, borrow)
            kept = {name: owner for name, owner in self._borrowed.items() if name not in owners}
            self._borrowed = kept | owners if borrow else kept

    def __copy__(self) -> "Self":
        """A shallow copy would share the weights and state, and so be this model."""
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Self":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), metadata=dict(self.metadata), weight_names=list(self.weight_names))
        twin._adopt(_native.model_clone(self._handle))
        return twin

    def __repr__(self) -> str:
        return f"<braze.Model {self._name!r} for {self.target}>"


def _read_all(buffer: Any) -> bytes:
    if isinstance(buffer, bytes | bytearray | memoryview):
        return bytes(buffer)
    if not hasattr(buffer, "read") or isinstance(buffer, io.TextIOBase):
        raise TypeError(f"a package is a path, bytes or a binary file, not a {type(buffer).__name__}")
    if not buffer.seekable():
        return bytes(buffer.read())
    position = buffer.tell()
    buffer.seek(0)
    content = bytes(buffer.read())
    buffer.seek(position)
    # `package` starts where the buffer stands, and goes back there.
    is_prefixed = not content.startswith(_ZIP_MARK) and content.startswith(_ZIP_MARK, position)
    return content[position:] if is_prefixed else content


def open_model(
    source: Location | bytes, method: str, device: int, gpu: int, threads: int, budget: int = 0
) -> Model:
    if isinstance(source, str | os.PathLike):
        # For Python's own FileNotFoundError and its kin.
        with open(source, "rb"):
            handle = _native.model_open(os.fsencode(source), True, device, gpu, threads, budget)
    else:
        handle = _native.model_open(_read_all(source), False, device, gpu, threads, budget)
    return Model(handle, method, threads)


def _parse_device(device: object) -> tuple[int, int]:
    if device is None:
        return _native.DEVICE_BEST, 0
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,4}))?", str(device))
    if not match:
        raise ValueError(f"device is 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    return _native.DEVICE_CPU if match[0] == "cpu" else _native.DEVICE_GPU, int(match[1] or 0)


def load_operators(path: str | os.PathLike[str]) -> None:
    """Registers the custom operators of a shared library, for the packages that are loaded from now on."""
    _native.load_operators(os.fsencode(path))


def load(
    path_or_buffer: Location | bytes,
    method: str = "model",
    *,
    weight_budget: int | str | None = None,
    device: object = None,
    threads: int | None = None,
) -> Model:
    """Loads one method of a package, which holds native code: trust it as you would a library.

    `device` is "cpu", "cuda" or "cuda:N", and by default wherever the best target runs. `threads` is the
    number of CPU threads for each call, by default PyTorch's for its tensors and otherwise OpenMP's.
    With a `weight_budget`, in bytes or as text such as "2GiB", the weights that do not fit it are streamed.
    """
    budget = 0 if weight_budget is None else parse_budget(weight_budget)
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    return open_model(path_or_buffer, method, *_parse_device(device), threads or 0, budget)

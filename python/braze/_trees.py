"""Nested arguments and results, from the tree specs that PyTorch serializes. This needs no PyTorch."""

import json
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from braze._errors import StructureError

if TYPE_CHECKING:
    from braze._torch_tensors import Container

_SEQUENCES: dict[str, Any] = {"builtins.tuple": tuple, "builtins.list": list}
_MAPPINGS: dict[str, Any] = {"builtins.dict": dict, "collections.OrderedDict": OrderedDict}


class Record(dict[Any, Any]):
    """Stands in for a class that this process has not registered with PyTorch.

    Its fields go by key, by attribute and by position, as those of Hugging Face's outputs do.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return list(self.values())[key]


def _as_key(key: Any) -> Any:
    """JSON has made a list of each tuple."""
    return tuple(map(_as_key, key)) if isinstance(key, list) else key


def _find_keys(kind: str | None, context: Any, count: int) -> list[Any] | None:
    """The names of a node's children, if its context is a mapping's or a dataclass's."""
    if isinstance(context, dict):
        keys = context.get("dict_context")
    else:
        try:
            keys = json.loads(context)
        except (TypeError, ValueError):
            return None
    if kind in _MAPPINGS and isinstance(keys, list):
        keys = list(map(_as_key, keys))
    elif isinstance(keys, list) and len(keys) == 2 and all(isinstance(names, list) for names in keys):
        keys = keys[0]
    named = (
        isinstance(keys, list) and len(keys) == count and not any(isinstance(k, list | dict) for k in keys)
    )
    return keys if named else None


class Tree:
    """A leaf, or a container with a fixed number of children. `path` is what messages call it."""

    def __init__(self, spec: dict[str, Any], path: str) -> None:
        self._spec, self._path = spec, path
        self._type: str | None = spec["type"]
        self._container: Container | None = None
        children = spec["children_spec"]
        self.is_leaf = self._type is None
        self.keys = _find_keys(self._type, spec["context"], len(children))
        labels = self.keys or range(len(children))
        self._children = [
            Tree(child, f"{path}[{label!r}]") for label, child in zip(labels, children, strict=True)
        ]

    def _registered(self) -> "Container | None":
        """Classes are looked up where PyTorch keeps them. No module is imported on a package's word."""
        if self._container is None and sys.modules.get("torch"):
            from braze._torch_tensors import find_container

            self._container = find_container(self._spec)
        return self._container

    def _open(self, value: Any) -> Sequence[Any]:
        keys, count = self.keys, len(self._children)
        if keys is not None and isinstance(value, Mapping):
            if len(value) == count and all(key in value for key in keys):
                return [value[key] for key in keys]
            raise StructureError(f"input {self._path} has the keys {list(value)}, but must have {keys}")
        if keys is None and isinstance(value, tuple | list | deque):
            if len(value) == count:
                return value
            raise StructureError(f"input {self._path} has {len(value)} items, but must have {count}")
        container = self._registered()
        if container and isinstance(value, container.type):
            children, context = container.flatten(value)
            if len(children) == count and context == container.context:
                return children
            raise StructureError(
                f"input {self._path} has the fields {context}, but must have {container.context}"
            )
        wanted = f"a {str(self._type).removeprefix('builtins.')} of {count if keys is None else keys}"
        raise StructureError(f"input {self._path} is a {type(value).__name__}, but must be {wanted}")

    def flatten(self, value: Any, leaves: list[Any]) -> None:
        if self.is_leaf:
            leaves.append(value)
            return
        for child, item in zip(self._children, self._open(value), strict=True):
            child.flatten(item, leaves)

    def unflatten(self, leaves: Iterator[Any]) -> Any:
        if self._type is None:
            return next(leaves)
        items = [child.unflatten(leaves) for child in self._children]
        if self._type in _SEQUENCES:
            return _SEQUENCES[self._type](items)
        if self.keys is not None and self._type in _MAPPINGS:
            return _MAPPINGS[self._type](zip(self.keys, items, strict=True))
        if container := self._registered():
            return container.unflatten(items, container.context)
        return tuple(items) if self.keys is None else Record(zip(self.keys, items, strict=True))


class Signature:
    """How a method's arguments become leaves, and how leaves become its result."""

    def __init__(self, method: dict[str, Any]) -> None:
        positional, keywords = json.loads(method["input_tree"])[1]["children_spec"]
        self._positional = count = len(positional["children_spec"])
        names = method["argument_names"][:count]
        names += [f"args[{position}]" for position in range(len(names), count)]
        self._names: list[str] = names + json.loads(keywords["context"])
        specs = positional["children_spec"] + keywords["children_spec"]
        self._arguments = [Tree(spec, name) for spec, name in zip(specs, self._names, strict=True)]
        self._nested = not all(tree.is_leaf for tree in self._arguments)
        self.result = Tree(json.loads(method["output_tree"])[1], "result")
        # How many positional arguments are a whole call's leaves as they stand, if any number is.
        self.plain_count = count if count == len(specs) and not self._nested else None

    def _refuse(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StructureError:
        names, count = self._names, self._positional
        if len(args) > count:
            problem = f"got {len(args)} positional arguments"
        elif extra := [name for name in kwargs if name not in names[len(args) :]]:
            problem = f"got {'a second' if extra[0] in names else 'the unexpected'} argument {extra[0]!r}"
        else:
            problem = (
                f"argument {next(name for name in names[len(args) :] if name not in kwargs)!r} is missing"
            )
        wanted = names if count == len(names) else [*names[:count], "*", *names[count:]]
        return StructureError(f"{problem}; the method takes ({', '.join(wanted)})")

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        values = args + tuple([kwargs[name] for name in self._names[len(args) :] if name in kwargs])
        if len(args) > self._positional or not len(values) == len(args) + len(kwargs) == len(self._names):
            raise self._refuse(args, kwargs)
        if not self._nested:
            return values
        leaves: list[Any] = []
        for tree, value in zip(self._arguments, values, strict=True):
            tree.flatten(value, leaves)
        return tuple(leaves)

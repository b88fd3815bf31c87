"""Hands an FX graph of ATen operators to the C graph builder."""

import functools
import operator
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import GraphModule, Node

from braze import _flow, _layout, _native, _torch
from braze._errors import Origins, UnsupportedError
from braze._options import Options
from braze._sizes import ReadBack, Sizes, Stage, simplify
from braze._torch import Symbolic

# The indices that lead to one item of nested lists.
Path = tuple[int, ...]

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
# PyTorch's own kernel is faster for many rows, so it is used where it may be.
_WITHOUT_FALLBACK = dict.fromkeys(
    ("aten._grouped_mm.default", "transformers.grouped_mm_fallback.default"), "aten._grouped_mm.by_rows"
)


@dataclass(slots=True)
class Value:
    """A tensor of the C graph, or any other object that is known only when the graph runs."""

    handle: int
    fake: Any
    # The identity of its storage and the first value in it. None if it is opaque.
    storage: int | None
    base: int


@dataclass(slots=True)
class Call:
    # The FX node's name.
    name: str
    target: Callable[..., Any]
    args: Any
    kwargs: Any
    # In the order that C counts them.
    operands: list[Value]
    results: list[Value]
    # Where the tensors, and then the symbolic numbers, lie in what the call returns.
    result_paths: list[Path]
    stage: Stage | None
    read_back: ReadBack


@functools.lru_cache(maxsize=1024)
def source_line(stack_trace: str) -> str | None:
    """The innermost frame outside PyTorch."""
    frames = _FRAME.findall(stack_trace)
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)] or frames
    return ":".join(frames[-1]).encode(errors="replace").decode() if frames else None


def _leaves(value: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _leaves(item, (*path, index))
    else:
        yield path, value


def _replace_tensors(result: object, values: Iterator[Value]) -> object:
    if isinstance(result, list | tuple):
        return [_replace_tensors(item, values) for item in result]
    return next(values) if isinstance(result, torch.Tensor) else simplify(result)


def _own_call() -> None:
    raise UnsupportedError("PyTorch has no operator for this part of a branch or a loop")


def find_device(module: GraphModule, options: Options) -> torch.device:
    """The first GPU that has one of the graph's tensors, or else the CPU."""
    if options.reference:
        # The interpreter leaves GPU tensors to PyTorch.
        return _layout.CPU
    fakes = (fake for node in module.graph.nodes for _, fake in _leaves(node.meta.get("val")))
    gpus = (x.device for x in fakes if isinstance(x, torch.Tensor) and x.is_cuda and _layout.is_plain(x))
    return next(gpus, _layout.CPU)


def makes_random_numbers(device: torch.device, fallback: bool) -> bool:
    """On the CPU PyTorch makes them if it may, so they are the very numbers that eager gets."""
    return device != _layout.CPU or not fallback


class Graph:
    """A graph in C, and what running it takes from the FX graph."""

    def __init__(
        self,
        module: GraphModule,
        device: torch.device,
        frozen: Collection[int],
        fallback: bool = True,
        flow: bool = False,
    ) -> None:
        """`frozen` holds the positions of the arguments that keep their values.

        Without `flow`, branches, loops and the operators whose sizes depend on data are left to PyTorch.
        """
        self._has_flow = flow
        self.device = device
        self._substitutes = {} if fallback else _WITHOUT_FALLBACK
        self.native = _native.graph_create()
        self.sizes = Sizes(self.native, self._define if flow else None)
        self.origins = Origins(device != _layout.CPU)
        self.calls: list[Call] = []
        # The inputs in C are the arguments at these positions, followed by the constants and any seed.
        self.inputs: dict[int, Value] = {}
        self.constants: list[torch.Tensor] = []
        # Each is a Value, a symbolic number or a constant.
        self.outputs: list[object] = []
        # The positions of those that are numbers in 0-d tensors.
        self.numbers: list[int] = []
        # What each FX node has become, and the one that is being added.
        self.nodes: dict[Node, Any] = {}
        self._node: Node = module.graph.output_node()

        self._add_arguments(module.graph.find_nodes(op="placeholder"), frozen)
        self._add_outputs(self._add_body(module))
        self.is_seeded = makes_random_numbers(device, fallback) and _native.graph_seed(self.native)

    def _add_body(self, module: GraphModule) -> Any:
        """Returns what the module does."""
        outer = self._node
        self._add_attributes(module)
        for node in module.graph.nodes:
            if node.op == "call_function":
                self._node = node
                self.nodes[node] = self._add_call(node)
            elif node.op != "output" and node not in self.nodes:
                raise UnsupportedError(f"the graph calls {node.target}, which is not an operator")
        self._node = outer
        return self._resolve(module.graph.output_node().args[0])

    def inline(self, module: GraphModule, operands: Sequence[Any]) -> list[Any]:
        """Adds the calls of a branch or of a loop's body, and returns its results."""
        for node, operand in zip(module.graph.find_nodes(op="placeholder"), operands, strict=True):
            fake = node.meta.get("val")
            if isinstance(fake, Symbolic) and not self.sizes.is_known(fake):
                operand = self.read_number(operand, fake)
            elif isinstance(fake, Symbolic):
                operand = simplify(fake)
            elif isinstance(operand, Value) and operand.storage is not None and fake is not None:
                operand = replace(operand, fake=fake, storage=_torch.storage_identity(fake))
            self.nodes[node] = operand
        return [item for _, item in _leaves(self._add_body(module))]

    def add_own(self, name: str, fakes: Any = (), /, **arguments: object) -> Any:
        """Adds a call that the FX graph lacks. Its results are like `fakes`, in storages of their own."""
        return self._record(name, _own_call, (), {}, arguments, fakes)

    def hold_number(self, number: Any) -> Value:
        """The number in a 0-d tensor."""
        kinds = (
            (torch.SymBool | bool, torch.bool),
            (torch.SymInt | int, torch.int64),
            (object, torch.float64),
        )
        dtype = next(dtype for kind, dtype in kinds if isinstance(number, kind))
        value: Value = self.add_own(
            "aten.scalar_tensor.default", torch.empty((), dtype=dtype, device="cpu"), s=number
        )
        return value

    def read_number(self, source: object, number: Symbolic) -> Any:
        """Binds the symbolic number to another, or to a 0-d tensor's element."""
        return self.add_own("braze.define.default", number, self=source)

    def _define(self, number: int, symbol: int) -> None:
        handles = {"self": (_native.ARGUMENT_SIZE, number), "result": (_native.ARGUMENT_SIZE, symbol)}
        self._submit(
            Call(self._node.name, _own_call, (), {}, [], [], [], None, ()),
            "braze.define.default",
            handles,
            True,
        )

    def _add_arguments(self, nodes: list[Node], frozen: Collection[int]) -> None:
        fakes = [node.meta.get("val") for node in nodes]
        self.sizes.bind_arguments(fakes)
        for position, (node, fake) in enumerate(zip(nodes, fakes, strict=True)):
            if isinstance(fake, Symbolic | int | float):
                self.nodes[node] = simplify(fake)
            else:
                self.nodes[node] = self.inputs[position] = self._add_input(fake, position in frozen)

    def _add_attributes(self, module: GraphModule) -> None:
        for node in module.graph.find_nodes(op="get_attr"):
            attribute = operator.attrgetter(node.target)(module)
            if isinstance(attribute, torch.Tensor):
                self.constants.append(attribute)
                attribute = self._add_input(attribute, True, node.meta.get("val"))
            self.nodes[node] = attribute

    def _add_input(self, tensor: Any, frozen: bool, fake: Any = None) -> Value:
        value = self._describe(tensor if fake is None else fake, ())
        value.handle = _native.graph_input(
            self.native, self._type(value), frozen and value.storage is not None
        )
        value.base = value.handle
        return value

    def _describe(self, fake: Any, operands: Collection[Value]) -> Value:
        if not _layout.is_plain(fake, self.device):
            return Value(-1, fake, None, -1)
        # Inputs that share a storage are still separate bases, so look no further than the operands.
        storage = _torch.storage_identity(fake)
        return Value(-1, fake, storage, next((x.base for x in operands if x.storage == storage), -1))

    def _type(self, value: Value) -> "_native.Type":
        handle, fake = self.sizes.handle, value.fake
        if value.storage is None:
            return _native.OPAQUE, [], [], handle(0), -1
        sizes, strides = list(map(handle, fake.shape)), list(map(handle, fake.stride()))
        return _layout.DTYPE_CODES[fake.dtype], sizes, strides, handle(fake.storage_offset()), value.base

    def _resolve(self, argument: Any) -> Any:
        if isinstance(argument, Node):
            return self.nodes[argument]
        if isinstance(argument, list):
            return [self._resolve(item) for item in argument]
        if isinstance(argument, tuple):
            return tuple([self._resolve(item) for item in argument])
        if isinstance(argument, dict):
            return {key: self._resolve(item) for key, item in argument.items()}
        return argument

    def _encode(self, argument: Any, operands: list[Value]) -> object:
        """The argument as _native.graph_call takes it. Appends the values in it to `operands`."""
        if isinstance(argument, Value):
            operands.append(argument)
            return _native.ARGUMENT_TENSOR, argument.handle
        if isinstance(argument, list | tuple):
            return [self._encode(item, operands) for item in argument]
        if isinstance(argument, dict):
            return [..., *(self._encode(item, operands) for item in argument.values())]
        if isinstance(argument, Symbolic):
            return _native.ARGUMENT_SIZE, self.sizes.handle(argument)
        if isinstance(argument, torch.dtype) and argument in _layout.DTYPE_CODES:
            return _native.ARGUMENT_DTYPE, _layout.DTYPE_CODES[argument]
        if isinstance(argument, torch.device | torch.layout | torch.memory_format):
            return str(argument)
        return argument

    def _add_call(self, node: Node) -> object:
        target: Any = node.target
        result = node.meta.get("val")
        args, kwargs = self._resolve(node.args), self._resolve(node.kwargs)
        if target is operator.getitem and isinstance(args[0], list):
            return args[0][args[1]]
        schema = _torch.describe_operator(target)
        if schema.is_size_arithmetic and isinstance(result, Symbolic | int | float):
            return simplify(result)
        if self._has_flow and (add_flow := _flow.find(schema.name, node, self.device)):
            return add_flow(self, list(result or ()), *args)
        if schema.is_mutable and not (schema.is_in_place and _native.operator_is_native(schema.name)):
            raise UnsupportedError(f"{schema.name} changes its argument in place")
        if result is None and node.users:
            raise UnsupportedError(f"the type of the result of {schema.name} is not known")

        named = dict(schema.arguments)
        named.update(zip(schema.arguments or map(str, range(len(args))), args, strict=False), **kwargs)
        name = self._substitutes.get(schema.name, schema.name)
        return self._record(name, target, args, kwargs, named, result)

    def _record(
        self, name: str, target: Any, args: Any, kwargs: Any, named: dict[str, object], result: Any
    ) -> object:
        operands: list[Value] = []
        encoded = {key: self._encode(argument, operands) for key, argument in named.items()}

        leaves = list(_leaves(result))
        tensors = [leaf for leaf in leaves if isinstance(leaf[1], torch.Tensor)]
        numbers = [leaf for leaf in leaves if isinstance(leaf[1], Symbolic)]
        # Beside its tensors, an operator that Braze lowers returns only sizes of its arguments.
        leaves = tensors if numbers and tensors and _native.operator_is_native(name) else tensors + numbers
        known = len(self.sizes.read_back)
        stage = self.sizes.bind_results([item for _, item in leaves])
        defines_symbols = len(self.sizes.read_back) > known if self._has_flow else bool(stage)
        if self._has_flow and isinstance(result, Symbolic | int | float) and _native.operator_is_native(name):
            number = simplify(result)
            encoded["result"] = (
                (_native.ARGUMENT_SIZE, self.sizes.result_handle(number))
                if isinstance(number, Symbolic)
                else number
            )
        values = [self._describe(fake, () if target is _own_call else operands) for _, fake in tensors]
        paths = [path for path, _ in leaves]
        call = Call(
            self._node.name, target, args, kwargs, operands, values, paths, stage, self.sizes.read_back
        )
        self._submit(call, name, encoded, defines_symbols)
        return _replace_tensors(result, iter(values))

    def _submit(self, call: Call, name: str, arguments: Mapping[str, object], defines_symbols: bool) -> None:
        types = [self._type(value) for value in call.results]
        source = source_line(self._node.meta.get("stack_trace") or "")
        on_gpu = any(value.fake.is_cuda for value in call.results)
        first = _native.graph_call(
            self.native,
            name,
            list(arguments),
            list(arguments.values()),
            types,
            defines_symbols,
            on_gpu,
            source,
        )
        for handle, value in enumerate(call.results, first):
            value.handle = handle
            value.base = handle if value.base < 0 else value.base
        self.origins.calls.append((name, source))
        self.calls.append(call)

    def _add_outputs(self, outputs: Sequence[object]) -> None:
        self.numbers = [index for index, output in enumerate(outputs) if self.sizes.is_read_back(output)]
        self.outputs = list(outputs)
        for index in self.numbers:
            self.outputs[index] = self.hold_number(outputs[index])
        for output in self.outputs:
            if isinstance(output, Value):
                _native.graph_output(self.native, output.handle)
            elif isinstance(output, Symbolic):
                self.sizes.check_known(output)
            elif isinstance(output, list | tuple):
                raise UnsupportedError("the graph returns nested lists")

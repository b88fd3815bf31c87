"""PyTorch's symbolic numbers as Braze sizes, and the Python code that gives the symbols their values."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch

from braze import _layout, _native, _torch
from braze._errors import UnsupportedError
from braze._torch import Symbolic

# The symbols of one run, by name.
Values = dict[str, Any]
# Symbols that the program may set by itself: the number and name of each, and whether it is real.
ReadBack = tuple[tuple[int, str, bool], ...]

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
# Stands in for the example of a size that depends on data.
_TYPICAL_SIZE = 256
_OPERATORS = {
    "Add": _native.SIZE_ADD,
    "Mul": _native.SIZE_MULTIPLY,
    "FloorDiv": _native.SIZE_FLOOR_DIVIDE,
    "CleanDiv": _native.SIZE_FLOOR_DIVIDE,
    "Mod": _native.SIZE_MODULO,
    "PythonMod": _native.SIZE_MODULO,
    "Min": _native.SIZE_MINIMUM,
    "Max": _native.SIZE_MAXIMUM,
}


def _expect(holds: bool, condition: str) -> None:
    if not holds:
        raise RuntimeError(f"a value that depends on data breaks the condition {condition}")


_GLOBALS = _torch.EXPRESSION_GLOBALS | {"expect": _expect}


class Stage:
    """Sets the symbols that follow from some items: the graph's arguments, or the results of one call.

    Its lines are made of symbol names and numbers, never of the user's text.
    """

    def __init__(self, order: int) -> None:
        self.order = order
        self.lines: list[str] = []

    @functools.cached_property
    def _code(self) -> Any:
        return compile("\n".join(self.lines), "<braze sizes>", "exec")

    def run(self, items: Sequence[object], values: Values) -> None:
        values["items"] = items
        exec(self._code, _GLOBALS, values)
        del values["items"]


def evaluator(value: Symbolic) -> Callable[[Values], Any]:
    text = _torch.python_text(_torch.expression(value))
    if isinstance(value, torch.SymFloat):
        text = f"float({text})"
    return functools.partial(eval, compile(text, "<braze size>", "eval"), _GLOBALS)


def simplify(value: Any) -> Any:
    """Turns a symbolic number that has turned out constant into a plain one."""
    if isinstance(value, Symbolic) and not (expression := _torch.expression(value)).free_symbols:
        kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[type(value)]
        return kind(expression)
    return value


def _readings(items: Sequence[object]) -> Iterator[tuple[str, Symbolic]]:
    """Each symbolic number in the items with the code that reads it, the most dependable first."""
    tensors = [(i, x) for i, x in enumerate(items) if isinstance(x, torch.Tensor)]
    strided = [(i, x) for i, x in tensors if _layout.is_strided(x)]
    numbers: list[tuple[str, int, int, object]] = [("items[{}]", i, 0, x) for i, x in enumerate(items)]
    numbers += [("items[{}].size({})", i, d, n) for i, x in tensors for d, n in enumerate(x.shape)]
    numbers += [("items[{}].stride({})", i, d, n) for i, x in strided for d, n in enumerate(x.stride())]
    numbers += [("items[{}].storage_offset()", i, 0, x.storage_offset()) for i, x in strided]
    for code, i, d, number in numbers:
        if isinstance(number, Symbolic) and not _torch.is_ragged(number):
            yield code.format(i, d), number


def _reads_item(code: str) -> bool:
    """Whether the number is the item itself, and not part of a tensor's layout."""
    return code.endswith("]")


def _is_truth(expression: sympy.Basic) -> bool:
    return expression.kind == sympy.core.kind.BooleanKind and not expression.is_Symbol


class Sizes:
    """Nothing here compares or converts a symbolic number, which would add a guard."""

    def __init__(self, graph: "_native.Graph", define: Callable[[int, int], None] | None = None) -> None:
        """`define` adds a call that gives a symbol a number's value. With it, late symbols are read back."""
        self.names: list[str] = []
        self.read_back: ReadBack = ()
        self._define = define
        self.arguments = Stage(0)
        self._graph = graph
        self._constants: dict[int, int] = {}
        self._handles: dict[tuple[sympy.Basic, bool], int] = {}
        self._stages: dict[sympy.Symbol, Stage] = {}
        self._examples: Values = {}
        # Arguments that are no tensor's size, and so may be of any magnitude.
        self._numbers: set[sympy.Symbol] = set()

    def bind_arguments(self, arguments: Sequence[object]) -> None:
        readings = list(_readings(arguments))
        self._bind(self.arguments, readings)
        self._numbers = set(self._stages).difference(
            *(_torch.expression(number).free_symbols for code, number in readings if not _reads_item(code))
        )

    def bind_results(self, results: Sequence[object]) -> Stage | None:
        """The stage to run after a call, unless its results hold no news."""
        if not any(map(_may_be_symbolic, results)):
            return None
        stage = Stage(len(self._stages) + 1)
        unread = self._bind(stage, list(_readings(results)))
        # PyTorch rewrites a number that the user asserted equal to another, and the assertion with it.
        for code, number in unread:
            if _reads_item(code) and not isinstance(number, torch.SymFloat):
                text = _torch.python_text(_torch.expression(number))
                stage.lines.append(f"expect({code} == ({text}), {f'that it equals {text}'!r})")
        return stage if stage.lines else None

    def handle(self, value: int | Symbolic) -> int:
        if isinstance(value, int):
            if value not in self._constants:
                self._constants[value] = _native.graph_constant(self._graph, value)
            return self._constants[value]
        return self._translate(_torch.expression(value), value, isinstance(value, torch.SymFloat))

    def result_handle(self, value: Symbolic) -> int:
        """For a call that returns the number, as an integer if it is a truth value."""
        expression = _torch.expression(value)
        if isinstance(expression, sympy.Eq) and expression.lhs.is_Symbol and expression.rhs == 1:
            return self._translate(expression.lhs, value)
        return self.handle(value)

    def is_read_back(self, value: object) -> bool:
        return isinstance(value, Symbolic) and self._is_read_back(_torch.expression(value))

    def is_known(self, value: Symbolic) -> bool:
        return all(symbol in self._stages for symbol in _torch.expression(value).free_symbols)

    @contextlib.contextmanager
    def region(self) -> Iterator[None]:
        """What is set inside a branch or a loop is unknown after it."""
        before = dict(self._handles), dict(self._stages), self.read_back
        yield
        self._handles, self._stages, self.read_back = before

    def _is_read_back(self, expression: sympy.Basic) -> bool:
        stages = (self._stages.get(symbol, self.arguments) for symbol in expression.free_symbols)
        return self._define is not None and any(stage is not self.arguments for stage in stages)

    def check_known(self, value: Symbolic) -> None:
        self._check_known(_torch.expression(value))

    def _check_known(self, expression: sympy.Basic) -> None:
        if not all(symbol in self._stages for symbol in expression.free_symbols):
            raise UnsupportedError(f"the size {expression} cannot be worked out from the graph's inputs")

    def _bind(self, stage: Stage, readings: list[tuple[str, Symbolic]]) -> list[tuple[str, Symbolic]]:
        """Binds symbols that stand alone, then those in a * symbol + b. Returns the readings left over."""
        for solve in (False, True):
            readings = [reading for reading in readings if not self._bind_one(stage, *reading, solve)]
        return readings

    def _bind_one(self, stage: Stage, code: str, value: Symbolic, solve: bool) -> bool:
        expression = _torch.expression(value)
        unknown = [symbol for symbol in expression.free_symbols if symbol not in self._stages]
        if len(unknown) != 1:
            return False
        (symbol,), example = unknown, _torch.example_value(value)
        if isinstance(value, torch.SymBool):
            # An unknown truth value is an integer symbol compared with 1.
            if expression != sympy.Eq(symbol, 1):
                return False
            code = f"int({code})"
        elif expression != symbol:
            shift, term = expression.as_coeff_Add()
            scale, rest = term.as_coeff_Mul()
            if not (solve and rest == symbol and scale.is_Integer and shift.is_Integer):
                return False
            if stage is not self.arguments:
                stage.lines.append(f"expect(({code} - {shift}) % {scale} == 0, 'that it is {expression}')")
            code = f"({code} - {shift}) // {scale}"
            example = None if example is None else (example - int(shift)) // int(scale)
        self._stages[symbol] = stage
        self._declare(str(symbol), symbol, value, isinstance(value, torch.SymFloat), stage, code, example)
        return True

    def _declare(
        self,
        name: str,
        expression: sympy.Basic,
        owner: Symbolic,
        real: bool,
        stage: Stage,
        code: str,
        example: Any,
    ) -> int:
        late = stage is not self.arguments
        stage.lines.append(f"{name} = float({code})" if real else f"{name} = {code}")
        lowest, highest = _LOWEST, _HIGHEST
        if _is_truth(expression):
            lowest, highest = 0, 1
        elif not real:
            lower, upper = _torch.bounds(owner, expression)
            lowest = max(int(lower), _LOWEST) if lower.is_Integer else _LOWEST
            highest = min(int(upper), _HIGHEST) if upper.is_Integer else _HIGHEST
            if late:
                # The bounds come from later assertions, but the compiler relies on them at once.
                condition = f"{lowest} <= {name} <= {highest}"
                stage.lines.append(f"expect({condition}, {condition!r})")
        typical = min(max(_TYPICAL_SIZE if example is None or real else int(example), lowest), highest)
        self._examples[name] = example if real and example is not None else typical
        read_back = late and self._define is not None
        if read_back:
            self.read_back += ((len(self.names), name, real),)
        self.names.append(name)
        handle = _native.graph_symbol(self._graph, lowest, highest, typical, real, late, read_back)
        self._handles[expression, real] = handle
        return handle

    def _translate(self, expression: sympy.Basic, owner: Symbolic, real: bool = False) -> int:
        if expression.is_Integer and not real:
            return self.handle(int(expression))
        if (expression, real) in self._handles:
            return self._handles[expression, real]
        head, operands = type(expression).__name__, expression.args
        if head in ("Pow", "PowByNatural") and operands[1].is_Integer and 0 < operands[1] < 64:
            head, operands = "Mul", operands[:1] * int(operands[1])
        is_native = head in _OPERATORS and all(operand.is_integer for operand in operands)
        if real or not is_native or (head not in ("Add", "Mul") and self._may_overflow(expression)):
            return (self._compute if self._is_read_back(expression) else self._derive)(
                expression, owner, real
            )
        combine = functools.partial(_native.graph_size, self._graph, _OPERATORS[head])
        handle: int = functools.reduce(combine, (self._translate(operand, owner) for operand in operands))
        self._handles[expression, real] = handle
        return handle

    def _may_overflow(self, expression: sympy.Basic) -> bool:
        """Braze's sizes wrap at 64 bits, which a quotient, a remainder or a comparison would show."""
        return any(
            type(part).__name__ in ("Mul", "Pow", "PowByNatural")
            and not (-part).is_Symbol
            and part.free_symbols & self._numbers
            for part in sympy.preorder_traversal(expression)
        )

    def _operand(self, expression: sympy.Basic, owner: Symbolic) -> int:
        if expression in (sympy.true, sympy.false):
            return self.handle(int(bool(expression)))
        if expression.is_Number and not expression.is_Integer:
            return _native.graph_real(self._graph, float(expression))
        return self._translate(expression, owner, not (expression.is_integer or _is_truth(expression)))

    def _compute(self, expression: sympy.Basic, owner: Symbolic, real: bool) -> int:
        """A function of what is read back. An integer gets a symbol, so that it can be a size."""
        assert self._define is not None
        self._check_known(expression)
        apply = functools.partial(_native.graph_function, self._graph)
        if real and expression.is_integer:
            return apply("ToFloat", self._translate(expression, owner))
        if isinstance(expression, sympy.Piecewise):
            *cases, (last, _) = expression.args
            handle = self._operand(last, owner)
            for value, condition in reversed(cases):
                handle = apply("Where", self._operand(condition, owner), self._operand(value, owner), handle)
        else:
            name = type(expression).__name__
            handles = [self._operand(operand, owner) for operand in expression.args]
            is_chain = len(handles) > 1 and name != "ITE"
            handle = (
                functools.reduce(functools.partial(apply, name), handles)
                if is_chain
                else apply(name, *handles)
            )
        if real or _is_truth(expression):
            return handle
        symbol = self._declare(f"derived{len(self.names)}", expression, owner, False, Stage(0), "", None)
        self._define(handle, symbol)
        return symbol

    def _derive(self, expression: sympy.Basic, owner: Symbolic, real: bool) -> int:
        """Makes a symbol of an expression that only Python can compute."""
        self._check_known(expression)
        stages = (self._stages[symbol] for symbol in expression.free_symbols)
        stage = max(stages, key=lambda stage: stage.order, default=self.arguments)
        code = _torch.python_text(expression)
        code = code if real else f"int({code})"
        try:
            example = eval(code, _GLOBALS, self._examples)
        except (ArithmeticError, ValueError):
            example = None
        return self._declare(f"derived{len(self.names)}", expression, owner, real, stage, code, example)


def is_static(tensor: torch.Tensor) -> bool:
    return all(type(n) is int for n in (*tensor.shape, *tensor.stride()))


def _may_be_symbolic(item: object) -> bool:
    if not isinstance(item, torch.Tensor):
        return isinstance(item, Symbolic)
    return not (_layout.is_strided(item) and is_static(item) and type(item.storage_offset()) is int)


def computed(item: object) -> Callable[[Values], Any]:
    return evaluator(item) if isinstance(item, _torch.Symbolic) else lambda _: item


def layout_of(fake: torch.Tensor) -> Callable[[Values], tuple[Any, Any, torch.dtype]]:
    dtype = fake.dtype
    if is_static(fake):
        return computed((tuple(fake.shape), fake.stride(), dtype))
    sizes, strides = [computed(n) for n in fake.shape], [computed(n) for n in fake.stride()]
    return lambda values: (tuple([n(values) for n in sizes]), tuple([n(values) for n in strides]), dtype)

"""Runs in PyTorch the calls that Braze does not implement."""

import functools
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import torch

from braze import _layout, _torch
from braze._errors import UnsupportedError
from braze._graph import Call, Value
from braze._sizes import Values, evaluator, layout_of
from braze._transfer import CallTransfers

# Makes an argument from the call's operands and the run's symbols.
_Builder = Callable[[Sequence[Any], Values], Any]
# An operand arrives without its gaps, but these operators need the padded rows that eager gives a mask.
_NEED_TRACED_STRIDES = "aten._scaled_dot_product_efficient_attention"
# Stands where PyTorch's attention keeps the offset of its generator. See src/aten/attention.c.
_OWN_DROPOUT = 0x4272617A65C0FFEE


def in_pytorch(target: Any) -> Callable[..., Any]:
    """The operator, except that attention's backward pass refuses to follow Braze's own dropout."""
    names = list(_torch.describe_operator(target).arguments)
    if "philox_offset" not in names or "dropout_p" not in names:
        return target  # type: ignore[no-any-return]

    def run(*args: Any, **kwargs: Any) -> Any:
        named = dict(zip(names, args, strict=False), **kwargs)
        if named["dropout_p"] and _OWN_DROPOUT in named["philox_offset"].flatten().tolist():
            raise UnsupportedError(
                f"{target} falls back to PyTorch, which drops other weights than Braze's forward pass did"
            )
        return target(*args, **kwargs)

    return run


def _builder(argument: Any, positions: dict[int, int]) -> _Builder:
    if isinstance(argument, Value):
        position = positions[argument.handle]
        return lambda operands, _: operands[position]
    if isinstance(argument, _torch.Symbolic):
        evaluate = evaluator(argument)
        return lambda _, values: evaluate(values)
    if isinstance(argument, list | tuple):
        kind = list if isinstance(argument, list) else tuple
        items = [_builder(item, positions) for item in argument]
        return lambda operands, values: kind([item(operands, values) for item in items])
    if isinstance(argument, dict):
        entries = {key: _builder(item, positions) for key, item in argument.items()}
        return lambda operands, values: {key: item(operands, values) for key, item in entries.items()}
    return lambda _operands, _values: argument


class Fallback:
    def __init__(self, call: Call, transfers: CallTransfers | None) -> None:
        self._transfers = transfers
        positions = {value.handle: position for position, value in enumerate(call.operands)}
        self._target = in_pytorch(call.target)
        self._args = _builder(call.args, positions)
        self._kwargs = _builder(call.kwargs, positions)
        self._result_paths = call.result_paths
        self._stage = call.stage
        self._read_back = call.read_back
        # A wait returns the result of its collective, which nothing else reads.
        self._may_return_operand = str(call.target).startswith("_c10d_functional.wait_tensor")
        self._layouts = [
            (position, value.fake.device, layout_of(value.fake))
            for position, value in enumerate(call.operands)
            if value.storage is not None
            and value.fake.dim()
            and str(call.target).startswith(_NEED_TRACED_STRIDES)
        ]

    def __call__(
        self, operands: Sequence[Any], wanted: Sequence[bool], values: Values, symbols: bytes
    ) -> list[Any]:
        for number, name, real in self._read_back:
            (values[name],) = struct.unpack_from("d" if real else "q", symbols, 8 * number)
        if self._transfers:
            operands = self._transfers.before(operands)
        if self._layouts:
            operands = list(operands)
            for position, device, layout in self._layouts:
                operands[position] = _layout.lay_out(device, *layout(values), operands[position])
        # The graph already holds autocast's conversions and the derivatives.
        with torch.no_grad(), _torch.autocast_off():
            result = self._target(*self._args(operands, values), **self._kwargs(operands, values))
            results = [functools.reduce(operator.getitem, path, result) for path in self._result_paths]
            if self._stage:
                self._stage.run(results, values)

            # The program may overwrite an operand or a result once it has read it for the last time.
            taken = {
                _torch.storage_identity(x)
                for x in operands
                if _layout.is_strided(x) and not self._may_return_operand
            }
            for index, is_wanted in enumerate(wanted):
                if is_wanted and _layout.is_strided(results[index]):
                    if _torch.storage_identity(results[index]) in taken:
                        results[index] = results[index].clone()
                    taken.add(_torch.storage_identity(results[index]))
        if self._transfers:
            self._transfers.after(results, wanted)
        return results

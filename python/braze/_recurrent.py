"""Traces nn.LSTM, nn.GRU and nn.RNN as one operator for each layer and direction, which C lowers.

PyTorch's own decomposition makes a dozen calls for each step, and forgets the dropout between layers.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# As in src/aten/recurrence.h.
_RELU, _TANH, _LSTM, _GRU = range(4)
_MAX_STEPS = 4096

_RUN = (
    "int cell, bool reverse, Tensor inputs, Tensor hidden, Tensor? memory, "
    "Tensor weight, Tensor? bias, Tensor? projection"
)
_library = torch.library.Library("braze", "FRAGMENT")
_library.define(f"recur({_RUN}) -> Tensor[]")
_library.define(f"recur_backward({_RUN}, Tensor[] states, Tensor[] slopes) -> Tensor[]")


def _step(cell: int, inputs: Tensor, recalled: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    if cell == _LSTM:
        admit, forget, candidate, emit = (inputs + recalled).chunk(4, 1)
        memory = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
        return [emit.sigmoid() * memory.tanh(), memory]
    if cell == _GRU:
        reset, update, _ = (inputs + recalled).sigmoid().chunk(3, 1)
        candidate = (inputs.chunk(3, 1)[2] + reset * recalled.chunk(3, 1)[2]).tanh()
        return [(state[0] - candidate) * update + candidate]
    return [(torch.tanh if cell == _TANH else torch.relu)(inputs + recalled)]


def _recur(cell: int, reverse: bool, *tensors: Any) -> list[Tensor]:
    """The states after each step. Only the fallback and braze.verify run this."""
    inputs, hidden, memory, weight, bias, projection = tensors
    state, states = [hidden, memory], []
    for step in inputs.flip(0) if reverse else inputs:
        state = _step(cell, step, F.linear(state[0], weight, bias), state)
        if projection is not None:
            state[0] = F.linear(state[0], projection)
        states.append(state)
    return [torch.stack(part[::-1] if reverse else part) for part in zip(*states, strict=True)]


def _with_gaps(values: Sequence[Tensor], present: Sequence[bool]) -> list[Tensor | None]:
    rest = iter(values)
    return [next(rest) if is_present else None for is_present in present]


def _recur_backward(cell: int, reverse: bool, *arguments: Any) -> list[Tensor]:
    *tensors, _, slopes = arguments
    present = [x is not None for x in tensors]
    pull_back = torch.func.vjp(
        lambda *given: _recur(cell, reverse, *_with_gaps(given, present)),
        *(x for x in tensors if x is not None),
    )[1]
    return [x.contiguous() for x in pull_back(list(slopes))]


def _recur_types(_cell: int, _reverse: bool, inputs: Tensor, *tensors: Any) -> list[Tensor]:
    return [inputs.new_empty(inputs.shape[0], *x.shape) for x in tensors[:2] if x is not None]


def _recur_backward_types(_cell: int, _reverse: bool, *arguments: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in arguments[:-2] if x is not None]


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.settings = inputs[:2]
    ctx.save_for_backward(*inputs[2:], *output)


def _differentiate(ctx: Any, slopes: Sequence[Tensor]) -> tuple[Tensor | None, ...]:
    tensors, states = ctx.saved_tensors[: -len(slopes)], ctx.saved_tensors[-len(slopes) :]
    gradients = torch.ops.braze.recur_backward(*ctx.settings, *tensors, states, slopes)
    return None, None, *_with_gaps(gradients, [x is not None for x in tensors])


_library.impl("recur", _recur, "CompositeExplicitAutograd")
_library.impl("recur_backward", _recur_backward, "CompositeExplicitAutograd")
torch.library.register_fake("braze::recur", _recur_types, lib=_library)
torch.library.register_fake("braze::recur_backward", _recur_backward_types, lib=_library)
torch.library.register_autograd("braze::recur", _differentiate, setup_context=_save, lib=_library)


def _has_bound(length: int | torch.SymInt) -> bool:
    """Guards a dynamic length by the next power of two, which is how many steps C then unrolls."""
    return any(length <= 1 << bits for bits in range(3, _MAX_STEPS.bit_length()))


def _stack(
    cell: int, decomposition: Callable[..., Any], x: Tensor, hx: Any, params: Any, *settings: Any
) -> Any:
    has_biases, layers, dropout, train, bidirectional, batch_first = settings
    first = list(hx) if cell == _LSTM else [hx]
    each = len(params) // len(first[0])
    autocasts = torch.is_autocast_enabled(x.device.type)
    if autocasts and x.is_cpu and cell == _LSTM and each % 2 == 0 and x.dtype != torch.float64:
        # Eager hands this one to oneDNN, with every operand cast.
        dtype, autocasts = torch.get_autocast_dtype("cpu"), False
        x, first, params = x.to(dtype), [h.to(dtype) for h in first], [p.to(dtype) for p in params]
    is_usual = (x.is_cpu or x.is_cuda) and x.is_floating_point() and not autocasts
    # A longer run falls back: to PyTorch's faster operator unless a gradient is needed, which that lacks.
    if not (is_usual and (_has_bound(x.shape[batch_first]) or torch.is_grad_enabled())):
        return decomposition(x, hx, params, *settings)
    x = x.transpose(0, 1) if batch_first else x
    last: list[list[Tensor]] = []
    for layer in range(layers):
        x = torch.dropout(x, dropout, True) if layer and train and dropout else x
        outputs = []
        for reverse in (False, True)[: 1 + bidirectional]:
            run = len(last)
            own = params[run * each : (run + 1) * each]
            biases = own[2:4] if has_biases else (None, None)
            hidden, memory = first[0][run], first[1][run] if cell == _LSTM else None
            projection = own[-1] if each % 2 else None
            inputs = F.linear(x, own[0], biases[0])
            states = torch.ops.braze.recur(
                cell, reverse, inputs, hidden, memory, own[1], biases[1], projection
            )
            outputs.append(states[0])
            last.append([state[0 if reverse else -1] for state in states])
        x = torch.cat(outputs, 2)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*last, strict=True))


def _cell(cell: int, decomposition: Callable[..., Any], x: Tensor, hx: Any, w_ih: Tensor, *rest: Any) -> Any:
    """On a GPU PyTorch would call a fused kernel of its own. This is a run of one step."""
    if not x.is_cuda:
        return decomposition(x, hx, w_ih, *rest)
    w_hh, b_ih, b_hh = (*rest, None, None)[:3]
    first = hx if cell == _LSTM else (hx, None)
    states = torch.ops.braze.recur(cell, False, F.linear(x, w_ih, b_ih)[None], *first, w_hh, b_hh, None)
    last = tuple(state[0].clone() for state in states)
    return last if cell == _LSTM else last[0]


# Each takes the place of PyTorch's decomposition of that operator, which it gets as its first argument.
STACKS = {
    name: functools.partial(_stack, cell)
    for name, cell in {"rnn_relu": _RELU, "rnn_tanh": _TANH, "lstm": _LSTM, "gru": _GRU}.items()
}
CELLS = {"lstm_cell": functools.partial(_cell, _LSTM), "gru_cell": functools.partial(_cell, _GRU)}

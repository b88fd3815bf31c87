"""Postpones work until Dynamo has built a frame's guards, which it does after the backend has returned."""

import contextlib
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.callback import callback_handler
from torch._dynamo.exc import BackendCompilerFailed

from braze._torch import Boxed
from braze._torch_observe import current_frame


class _Postponed:
    def __init__(self, make: Callable[[], Boxed]) -> None:
        self.function: Boxed = self._first_call
        self._make: Callable[[], Boxed] | None = make
        self._interruption: BaseException | None = None
        self._lock = threading.Lock()

    def _settle(self) -> None:
        with self._lock:
            if self._make:
                self.function, self._make = self._make(), None

    def settle_quietly(self) -> None:
        """Dynamo never recovers from a callback that raises, so the first call does that."""
        try:
            self._settle()
        except Exception:
            pass
        except BaseException as interruption:
            self._interruption = interruption

    def _first_call(self, args: list[Any]) -> Sequence[Any]:
        interruption, self._interruption = self._interruption, None
        if interruption:
            raise interruption
        try:
            self._settle()
        except Exception as error:
            raise BackendCompilerFailed(types.SimpleNamespace(__name__="braze"), error, None) from error
        return self.function(args)


_waiting: list[_Postponed] = []


def catch_up(_arguments: object = None) -> None:
    """Does now all that was postponed."""
    # Threads may get here at once, so it cannot ask whether any is left.
    with contextlib.suppress(IndexError):
        while True:
            _waiting.pop(0).settle_quietly()


# Dynamo holds a lock while it calls this, and would wait for that lock if it traced it.
_on_end = torch.compiler.disable(catch_up)


def can_postpone() -> bool:
    """Dynamo suppresses only the errors that the backend raises in time."""
    return current_frame() is not None and not torch._dynamo.config.suppress_errors


def postpone(make: Callable[[], Boxed]) -> Boxed:
    """Stands for the function that `make` returns. If that fails, each call tries it again."""
    if _on_end not in callback_handler.end_callbacks:
        callback_handler.register_end_callback(_on_end)
    postponed = _Postponed(make)
    _waiting.append(postponed)
    return lambda args: postponed.function(args)

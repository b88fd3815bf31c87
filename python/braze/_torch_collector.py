"""Pauses the garbage collector while Dynamo traces."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.callback import callback_handler

from braze._collector import paused
from braze._torch_observe import backends_in_use


class FramePause:
    """Does nothing if the process uses another backend too."""

    def __init__(self, backend: Callable[..., Any]) -> None:
        self._backend, self._pause = backend, contextlib.ExitStack()
        # Dynamo holds a lock while it calls these, also from a backward pass inside a compiled function.
        # If it traced them there, it would wait for that lock.
        self._on_start, self._on_end = map(torch.compiler.disable, (self._begin, self._end))
        self.register()

    def register(self) -> None:
        """torch.compiler.reset undoes this."""
        if self._on_start not in callback_handler.start_callbacks:
            callback_handler.register_start_callback(self._on_start)
            callback_handler.register_end_callback(self._on_end)

    def _begin(self, _arguments: object) -> None:
        backends = backends_in_use()
        if backends and all(x is self._backend for x in backends):
            self._pause.enter_context(paused())

    def _end(self, _arguments: object) -> None:
        self._pause.close()

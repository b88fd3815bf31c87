"""Keeps a program's packed weights for each module that runs it."""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from braze import _native, _torch

# The storage and offset of each frozen input.
_Key = tuple[tuple[int, int], ...]


@dataclass
class _Entry:
    prepared: "_native.Prepared"
    stamp: bytes
    # The address and version of each frozen input when it was prepared.
    state: list[tuple[int, int | None]]
    # Weak references to the storages. One to a parameter would stop Module.to from swapping it.
    watches: list[weakref.ref[Any]]


class PreparedCache:
    """Dynamo runs one graph for every instance of a class, so a program can meet many sets of weights."""

    def __init__(self, positions: Sequence[int]) -> None:
        # All that C reads on a call that brings nothing new. A stamp sums up the frozen inputs.
        self.by_stamp: dict[bytes, _native.Prepared] = {}
        self._positions = positions
        self._entries: dict[_Key, _Entry] = {}
        self._lock = threading.Lock()

    def find(self, inputs: Sequence[Any]) -> "_native.Prepared | None":
        key = self._key(inputs)
        entry = self._entries.get(key)
        if entry and entry.state == self._state(inputs):
            return entry.prepared
        # Free stale weights before packing new ones.
        self._drop(key)
        return None

    def keep(self, inputs: Sequence[Any], stamp: bytes, prepared: "_native.Prepared") -> None:
        key, owner = self._key(inputs), weakref.ref(self)

        def on_death(_: object) -> None:
            if cache := owner():
                cache._drop(key)

        watches = [weakref.ref(inputs[i].untyped_storage(), on_death) for i in self._positions]
        with self._lock:
            self._drop(key)
            self._entries[key] = _Entry(prepared, stamp, self._state(inputs), watches)
            self.by_stamp[stamp] = prepared

    def _drop(self, key: _Key) -> None:
        if entry := self._entries.pop(key, None):
            self.by_stamp.pop(entry.stamp, None)

    def _key(self, inputs: Sequence[Any]) -> _Key:
        return tuple(
            (_torch.storage_identity(inputs[i]), inputs[i].storage_offset()) for i in self._positions
        )

    def _state(self, inputs: Sequence[Any]) -> list[tuple[int, int | None]]:
        return [(inputs[i].data_ptr(), _torch.version(inputs[i])) for i in self._positions]

"""What the C extension calls while it runs a program."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from braze import _layout, _torch
from braze._errors import Origins
from braze._fallback import Fallback
from braze._frozen import PreparedCache
from braze._metrics import Metrics, note_fallback
from braze._sizes import Values


class InputsOverlap(Exception):
    """Ends a run before it has written anything: the graph assumes that a mutated input overlaps no other."""


class Host:
    dtypes = _layout.DTYPES
    allocate = staticmethod(_torch.empty_strided)
    lay_out = staticmethod(_layout.lay_out)
    alias = staticmethod(_layout.alias)
    view = staticmethod(_layout.view)
    extent = staticmethod(_layout.extent)
    thread_count = staticmethod(torch.get_num_threads)

    def __init__(
        self, origins: Origins, fallbacks: Mapping[int, Fallback], frozen: Sequence[int], record: Metrics
    ) -> None:
        cache = PreparedCache(frozen)
        self.prepared, self.find_prepared, self.keep_prepared = cache.by_stamp, cache.find, cache.keep
        self.explain = origins.explain
        self._origins = origins
        self._fallbacks = fallbacks
        self._record = record

    def call(self, number: int, operands: Sequence[Any], wanted: Sequence[bool], values: Values) -> list[Any]:
        # The interpreter tells of its fallbacks only by making them.
        note_fallback(self._record, self._origins.calls[number][0])
        return self._fallbacks[number](operands, wanted, values)

    @staticmethod
    def check_disjoint(a: torch.Tensor, b: torch.Tensor) -> None:
        if not _layout.interleave(a, b):
            raise InputsOverlap

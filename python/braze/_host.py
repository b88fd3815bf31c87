"""What the C extension calls while it runs a program."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from braze import _layout, _torch
from braze._errors import Origins
from braze._fallback import Fallback
from braze._frozen import PreparedCache
from braze._metrics import Metrics, note_fallback
from braze._sizes import Values
from braze._torch_cuda import shared_cuda


class Host:
    dtypes = _layout.DTYPES
    alias = staticmethod(_layout.alias)
    view = staticmethod(_layout.view)
    extent = staticmethod(_layout.extent)
    check_disjoint = staticmethod(_layout.check_disjoint)
    thread_count = staticmethod(torch.get_num_threads)

    def __init__(
        self,
        device: torch.device,
        origins: Origins,
        fallbacks: Mapping[int, Fallback],
        frozen: Sequence[int],
        record: Metrics,
    ) -> None:
        self.allocate = _torch.empty_strided if device == _layout.CPU else shared_cuda().empty_strided
        self.lay_out = functools.partial(_layout.lay_out, device)
        cache = PreparedCache(frozen)
        self.prepared, self.find_prepared, self.keep_prepared = cache.by_stamp, cache.find, cache.keep
        self.explain = origins.explain
        self._origins = origins
        self._fallbacks = fallbacks
        self._record = record

    def call(
        self, number: int, operands: Sequence[Any], wanted: Sequence[bool], values: Values, symbols: bytes
    ) -> list[Any]:
        # The interpreter tells of its fallbacks only by making them.
        note_fallback(self._record, self._origins.calls[number][0])
        return self._fallbacks[number](operands, wanted, values, symbols)

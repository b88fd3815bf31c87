"""Compiles a GPU's backward graph on another thread, while the forward graph compiles and runs.

The program goes by way of the compile cache, so it is used only if AOTAutograd has left the graph as it was.
"""

import contextlib
import threading
from collections.abc import Iterator

import torch
from torch.fx import GraphModule

from braze import _gpu, _layout, _native, _torch
from braze._errors import UnsupportedError
from braze._graph import Graph, find_device
from braze._metrics import Metrics, end_phase
from braze._options import Options


class EarlyCompilation:
    def __init__(self, graph: Graph, fallback: bool) -> None:
        self._miss_reason: str | None = None
        settings = fallback, _gpu.target(graph.device), torch.are_deterministic_algorithms_enabled()
        self._thread = threading.Thread(target=self._compile, args=(graph, *settings), name="braze")
        self._thread.start()

    @classmethod
    def start(cls, backward: GraphModule, options: Options) -> "EarlyCompilation | None":
        # Any failure is left for the backward pass to report, if there ever is one.
        with contextlib.suppress(UnsupportedError, RuntimeError):
            device = find_device(backward, options)
            if device != _layout.CPU:
                with _torch.real_tensors():
                    graph = Graph(backward, device, (), options.fallback, False)
                _native.graph_release_inputs(graph.native)
                return cls(graph, options.fallback)
        return None

    def _compile(self, graph: Graph, fallback: bool, target: str, deterministic: bool) -> None:
        with contextlib.suppress(Exception):
            _, report = _native.graph_compile(
                graph.native, graph.origins, fallback, target, deterministic, lambda _phase: None
            )
            self._miss_reason = report["cache_miss_reason"]

    @contextlib.contextmanager
    def awaited(self, record: Metrics) -> Iterator[None]:
        """Surrounds the compilation proper, whose hit in the cache is then no hit to the user."""
        self._thread.join()
        end_phase(record, "wait")
        yield
        if record.cache_hit and self._miss_reason:
            record.cache_hit, record.cache_miss_reason = False, self._miss_reason

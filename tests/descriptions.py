"""What the compiler makes of a graph, as text. It can be had for a GPU without one."""

import contextlib

import pytest
import torch

from braze import _native


@contextlib.contextmanager
def schedules(target=None):
    """Yields a list that gets the lines of each graph's schedule, on its own device or for `target`."""
    found, compile_graph = [], _native.graph_compile

    def spy(graph, origins, fallback, own_target, *rest):
        text = _native.graph_describe(graph, origins, _native.FORM_SCHEDULE, target or own_target, False)
        found.append(text.decode().splitlines())
        return compile_graph(graph, origins, fallback, own_target, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_native, "graph_compile", spy)
        yield found


def steps(schedule):
    return [line for line in schedule if not line.startswith((" ", "buffer", "prepare"))]


def prepared_buffers(schedule):
    return [line for line in schedule if line.startswith("buffer") and " prepared " in line]


class _Described(Exception):
    pass


def describe_for_gpu(form, fn, *args, deterministic=False):
    """One of `_native`'s forms of the first graph, for sm_90. Stops before anything is compiled."""
    texts = []

    def spy(graph, origins, *_):
        texts.append(_native.graph_describe(graph, origins, form, "sm_90", deterministic).decode())
        raise _Described

    with pytest.MonkeyPatch.context() as patch, pytest.raises(RuntimeError, match="_Described"):
        patch.setattr(_native, "graph_compile", spy)
        torch.compile(fn, backend="braze", dynamic=False)(*args)
    return texts[0]

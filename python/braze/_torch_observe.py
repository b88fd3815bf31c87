"""The private PyTorch names that metrics, profiling and verification use. See _torch.py."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch._C._dynamo.eval_frame import reset_code
from torch._dynamo import convert_frame, eval_frame, exc, utils
from torch._guards import CompileContext
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["TorchDispatchMode", "pytree"]

# Metrics

# With these a backend asks Dynamo to trace again or to leave the frame alone.
NOT_FAILURES = (exc.RestartAnalysis, exc.SkipFrame)


@dataclass(frozen=True)
class Frame:
    """Dynamo's compilation of one frame."""

    start_us: int
    # By the names of CompilationMetrics. Dynamo goes on filling them in after the backend has returned.
    facts: Mapping[str, Any]


def compile_id() -> str | None:
    current = CompileContext.current_compile_id()
    return None if current is None else str(current)


def current_frame() -> Frame | None:
    context = utils.get_metrics_context()
    return Frame(context._start_time_ns // 1000, context._metrics) if context.in_progress() else None


def finished_frames(after_us: int) -> list[Frame]:
    """Those of every backend that Dynamo still remembers, and that ended after that time."""
    return [
        Frame(entry.start_time_us or 0, vars(entry))
        for entry in utils.get_compilation_metrics()
        if (entry.end_time_us or 0) > after_us
    ]


def graph_breaks() -> list[Any]:
    """Every one since Dynamo's last reset, again on each recompile. Each has a reason and a user_stack."""
    return utils.graph_break_reasons


def backends_in_use() -> list[Callable[..., Any]]:
    """Those that torch.compile has been given since Dynamo's last reset."""
    # torch.compiler.disable lists None.
    return [getattr(x, "compiler_fn", x) for x in list(eval_frame.cached_backends.values()) if callable(x)]


def add_compile_time(name: str, seconds: float) -> None:
    """For torch._dynamo.utils.compile_times()."""
    utils.compilation_time_metrics.setdefault(name, []).append(seconds)


# torch.profiler

# Whether it is on is profiler_state[PROFILER_IS_ON]. A function to ask would slow every call.
profiler_state, PROFILER_IS_ON = vars(torch.autograd.profiler), "_is_profiler_enabled"
_open_ranges = threading.local()


def profiler_range(name: str | None) -> None:
    """Opens a range in torch.profiler, or with None closes this thread's latest."""
    stack = vars(_open_ranges).setdefault("stack", [])
    if name is None:
        stack.pop().__exit__(None, None, None)
    else:
        stack.append(torch._C._profiler._RecordFunctionFast(name))
        stack[-1].__enter__()


# Verification


def is_compiled(function: object) -> bool:
    if isinstance(function, torch.nn.Module):
        return isinstance(function, eval_frame.OptimizedModule) or function._compiled_call_impl is not None
    return hasattr(function, "_torchdynamo_orig_callable")


def named_weights(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """By the names that they had before the module, or a part of it, was compiled."""
    weights = (*module.named_parameters(), *module.named_buffers())
    return [(name.replace("_orig_mod.", ""), x) for name, x in weights]


def autograd_time(node: Any = None) -> int:
    """When this thread made that node of an autograd graph, or else now."""
    native: Any = torch._C._autograd
    return int(native._get_sequence_nr() if node is None else node._sequence_nr())


@contextlib.contextmanager
def compiling_without_limit() -> Iterator[None]:
    """Past its limit of recompiles Dynamo would quietly run eager code."""
    with torch._dynamo.config.patch(recompile_limit=1 << 20, accumulated_recompile_limit=1 << 20):
        yield


def forget_compiled_code() -> None:
    """Unlike torch.compiler.reset, this keeps what Dynamo has learnt about which sizes vary."""
    with convert_frame.compile_lock:
        for reference in convert_frame.input_codes.seen + convert_frame.output_codes.seen:
            if code := reference():
                reset_code(code)

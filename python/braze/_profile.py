"""Times each step of the compiled programs that a function runs."""

import functools
import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from braze import _metrics, _native

_LEAST_CALLS, _SECONDS = 3, 0.25
_TABLE_ROWS = 25


@dataclass(frozen=True)
class StepProfile:
    """One step of a compiled program. docs/metrics.md explains each field."""

    graph: str
    number: int
    kind: str
    shape: str
    dtype: str
    kernel: str | None
    operators: list[str]
    sources: list[str]
    runs: float
    seconds: float
    flops: float
    bytes: float
    gflops: float
    gbps: float
    ceiling_gflops: float
    ceiling_gbps: float
    efficiency: float
    chained: int = 0


@dataclass(frozen=True)
class Profile:
    """Where one call's time goes. Printing it gives a table of the steps that take longest."""

    steps: list[StepProfile]
    """In the order that they run."""
    calls: int
    seconds: float
    """The mean time of a whole call before profiling began."""

    def __str__(self) -> str:
        total = sum(step.seconds * step.runs for step in self.steps)
        lines = [
            f"{duration(self.seconds)} a call; {duration(total)} in {len(self.steps)} compiled steps",
            f"{'time':>9} {'share':>6} {'steps':>5} {'GFLOP/s':>16} {'GB/s':>13} {'ceiling':>7}  step",
        ]
        groups = alike(self.steps)
        for step, count in groups[:_TABLE_ROWS]:
            lines.append(
                f"{duration(step.seconds):>9} {step.seconds / (total or 1):6.1%} {count:5} "
                f"{step.gflops:8.1f}/{step.ceiling_gflops:<7.0f} {step.gbps:7.1f}/{step.ceiling_gbps:<5.0f} "
                f"{step.efficiency:7.0%}  {step.kind} {step.shape}: {short_names(step.operators)}"
                + (f"  {os.path.basename(step.sources[0])}" if step.sources else "")
            )
        if rest := groups[_TABLE_ROWS:]:
            lines.append(f"{duration(sum(step.seconds for step, _ in rest)):>9} in {len(rest)} more rows")
        return "\n".join(lines)


# The latest, for the report.
latest: list[Profile] = []


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.1f} {unit}" if seconds * scale >= 10 else f"{seconds * scale:.2f} {unit}"


def short_names(operators: Iterable[str]) -> str:
    """Such as "addmm, gelu"."""
    return ", ".join(name.removeprefix("aten.").rsplit(".", 1)[0] for name in operators)


def _total(steps: list[StepProfile]) -> StepProfile:
    """One step that stands for these, with all their runs in a call."""
    seconds, flops, moved = (
        sum(getattr(x, name) * x.runs for x in steps) for name in ("seconds", "flops", "bytes")
    )
    rate = 1 / seconds if seconds else 0
    return replace(
        steps[0],
        runs=1,
        seconds=seconds,
        flops=flops,
        bytes=moved,
        gflops=flops * rate / 1e9,
        gbps=moved * rate / 1e9,
        efficiency=sum(x.efficiency * x.seconds * x.runs for x in steps) * rate,
    )


def alike(steps: Iterable[StepProfile]) -> list[tuple[StepProfile, int]]:
    """Twelve layers make one row: their total, and how many they are. The longest comes first."""
    groups: dict[object, list[StepProfile]] = {}
    for step in steps:
        groups.setdefault((step.kind, step.shape, *step.operators, *step.sources), []).append(step)
    return sorted(((_total(group), len(group)) for group in groups.values()), key=lambda row: -row[0].seconds)


def _source_lines(step: dict[str, Any], listing: _metrics.Listing | None) -> list[str]:
    sources = (listing.calls[call][1] for call in step["calls"]) if listing else ()
    return list(dict.fromkeys(filter(None, sources)))


def _steps(programs: list[dict[str, Any]], calls: int) -> list[StepProfile]:
    _metrics.metrics()
    listings = {listing.program_id: listing for listing in _metrics.listings}
    steps = []
    for program in programs:
        listing = listings.get(program["id"])
        own = {
            "graph": _metrics.title(listing.record) if listing else "package",
            "runs": program["runs"] / calls,
        }
        for number, step in enumerate(program["steps"]):
            if not step["prepare"]:
                fields = step | own | {"number": number, "sources": _source_lines(step, listing)}
                steps.append(StepProfile(**{name: fields[name] for name in StepProfile.__annotations__}))
    return steps


def _repeat(call: Callable[[], object], seconds: float) -> tuple[int, float]:
    """Returns how many calls it made, and their mean time."""
    # A package needs no PyTorch, and waits for its GPU itself.
    torch = sys.modules.get("torch")
    calls, start = 0, time.perf_counter()
    while calls < _LEAST_CALLS or time.perf_counter() - start < seconds:
        call()
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        calls += 1
    return calls, (time.perf_counter() - start) / calls


def profile(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Calls `fn` over and over, and times every step of the Braze programs that it runs.

    `fn` is a compiled model, a loaded package, or any function that calls some, such as a training step.
    """
    call = functools.partial(fn, *args, **kwargs)
    # The first call compiles, and a GPU records its graph in the next few.
    _repeat(call, 0)
    _, seconds = _repeat(call, _SECONDS)
    _native.profile_start()
    try:
        calls, _ = _repeat(call, _SECONDS)
    except BaseException:
        _native.profile_stop(False)
        raise
    programs = json.loads(_native.profile_stop(True))["programs"]
    if not programs:
        raise ValueError("the function ran no compiled code: pass what torch.compile or braze.load returned")
    latest[:] = [Profile(_steps(programs, calls), calls, seconds)]
    return latest[0]

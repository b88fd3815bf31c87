"""One HTML page about all that this process has compiled."""

import dataclasses
import json
import linecache
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from braze import _metrics, _profile
from braze._html import Html, table, tag
from braze._metrics import Listing, Metrics, title
from braze._profile import duration, short_names

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_PLACES = {
    "scratch": "scratch memory",
    "borrowed": "scratch, inside the largest output",
    "late": "scratch whose size depends on data, at a typical size",
    "host": "outputs, and tensors of fallback calls",
}
# With more graphs than this, their sections start closed.
_FEW_GRAPHS = 4


def _size(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count:.0f} B"


def _place(source: str | None, line: str | None = None) -> Html:
    """A "file:line" with the text of that line."""
    filename, _, number = (source or "").rpartition(":")
    line = line or (linecache.getline(filename, int(number)).strip() if number.isdecimal() else None)
    return tag("div", tag("code", line), tag("div", source, class_="place"))


def _long_text(text: str) -> Html:
    first, _, rest = text.strip().partition("\n")
    return tag("details", tag("summary", first), tag("pre", rest)) if rest else tag("span", first)


def _tiles(values: dict[str, object]) -> Html:
    return tag("div", (tag("div", label, tag("b", value)) for label, value in values.items()), class_="tiles")


def _legend(labels: dict[str, str]) -> Html:
    return tag(
        "p", (tag("span", tag("i", class_=key), label) for key, label in labels.items()), class_="legend"
    )


def _link(number: int, record: Metrics) -> Html:
    return tag("a", title(record), href=f"#graph-{number}", class_="failed" if record.fail_type else None)


def _seconds(record: Metrics) -> float:
    return sum(seconds for *_, seconds in _metrics.spans(record))


def _timeline(records: list[Metrics]) -> Iterator[Html]:
    starts = [record.frame_start_time or record.start_time for record in records]
    longest = max(map(_seconds, records)) or 1
    totals: dict[str, float] = {}
    rows = []
    for number, record in enumerate(records):
        parts = []
        for name, _, seconds in _metrics.spans(record):
            totals[name] = totals.get(name, 0) + seconds
            width = f"width:{seconds / longest:.3%}"
            parts.append(tag("i", class_=name, style=width, title=f"{name}: {duration(seconds)}"))
        at = f"{starts[number] - min(starts):.1f} s"
        rows.append((_link(number, record), at, duration(_seconds(record)), tag("div", parts, class_="bar")))
    yield tag("h2", "Compile timeline")
    yield table(("Graph", "Began", "Took", "Phases"), rows, "timeline")
    yield _legend({name: f"{name} {duration(seconds)}" for name, seconds in totals.items()})


def _events(records: list[Metrics]) -> Iterator[Html]:
    rows = []
    for number, record in enumerate(records):
        link = _link(number, record)
        if record.recompile_reason:
            place = _place(record.co_filename and f"{record.co_filename}:{record.co_firstlineno}")
            rows.append(("Recompile", link, place, _long_text(record.recompile_reason)))
        for at in record.graph_breaks:
            rows.append(
                ("Graph break", link, _place(f"{at.filename}:{at.lineno}", at.line), _long_text(at.reason))
            )
        if record.fail_type:
            filename, lineno = record.fail_user_frame_filename, record.fail_user_frame_lineno
            reason = _long_text(f"{record.fail_type}: {record.fail_reason}")
            rows.append(("Failure", link, _place(filename and f"{filename}:{lineno}"), reason))
    yield tag("h2", "Graph breaks, recompiles and failures")
    yield (
        table(("What", "Graph", "Where", "Why"), rows, "events")
        if rows
        else tag("p", "None.", class_="faint")
    )


def _profile_table(profile: _profile.Profile) -> Iterator[Html]:
    groups = _profile.alike(profile.steps)
    total = sum(step.seconds for step, _ in groups)
    rows = [
        (
            duration(step.seconds),
            f"{step.seconds / (total or 1):.1%}",
            count,
            [f"{step.gflops:.1f}", tag("span", f" of {step.ceiling_gflops:.0f}", class_="faint")]
            if step.flops
            else None,
            [f"{step.gbps:.1f}", tag("span", f" of {step.ceiling_gbps:.0f}", class_="faint")],
            [tag("meter", value=f"{step.efficiency:.3f}"), f" {step.efficiency:.0%}"],
            tag(
                "details",
                tag("summary", tag("code", f"{step.kind} {step.shape}"), " ", short_names(step.operators)),
                tag("p", f"Step {step.number} of {step.graph}", step.kernel and f", {step.kernel}"),
                map(_place, step.sources),
            ),
        )
        for step, count in groups
    ]
    yield tag("h2", "Profile")
    yield tag(
        "p", f"{duration(profile.seconds)} a call, and {duration(total)} in compiled steps.", class_="faint"
    )
    yield table(("Time", "Share", "Steps", "GFLOP/s", "GB/s", "Of the ceiling", "Step"), rows, "profile")


def _stack_buffers(program: dict[str, Any]) -> None:
    """Gives each buffer a place in one picture: scratch memory, and above it all that has no offset."""
    loose = [x for x in program["buffers"] if x["place"] in ("host", "late")]
    borrowed = [x for x in program["buffers"] if x["place"] == "borrowed"]
    floor = program["scratch_bytes"]
    if borrowed:
        lender = max(loose, key=lambda x: int(x["bytes"]))
        loose.remove(lender)
        for buffer in (*borrowed, lender):
            buffer["offset"] += floor
        floor += lender["bytes"]
    live: list[dict[str, Any]] = []
    for buffer in loose:
        live = [x for x in live if x["last_step"] >= buffer["first_step"]]
        buffer["offset"] = live[-1]["offset"] + live[-1]["bytes"] if live else floor
        live.append(buffer)


def _memory_plan(program: dict[str, Any]) -> Iterator[Html]:
    _stack_buffers(program)
    first, steps = sum(step["prepare"] for step in program["steps"]), len(program["steps"])
    buffers = [x for x in program["buffers"] if x["bytes"] > 0 and x["last_step"] >= first]
    if not buffers:
        return
    top = max(x["offset"] + x["bytes"] for x in buffers)
    boxes = []
    for x in buffers:
        last = min(x["last_step"], steps - 1)
        label = tag("title", f"{_size(x['bytes'])}, steps {x['first_step']} to {last}")
        y, height = f"{100 - 100 * (x['offset'] + x['bytes']) / top:.2f}", f"{100 * x['bytes'] / top:.2f}"
        width = last + 1 - x["first_step"]
        boxes.append(
            tag("rect", label, x=x["first_step"], y=y, width=width, height=height, class_=x["place"])
        )
    yield tag("h3", "Memory plan")
    yield tag("p", f"Steps {first} to {steps - 1} across, and {_size(top)} upwards.", class_="faint")
    yield tag("svg", boxes, viewBox=f"{first} 0 {steps - first} 100", preserveAspectRatio="none", role="img")
    yield _legend({key: label for key, label in _PLACES.items() if any(x["place"] == key for x in buffers)})


def _operators(calls: Iterable[tuple[str, str | None]]) -> Html:
    return table(("Operator", "Called at"), ((tag("code", name), _place(source)) for name, source in calls))


def _kernels(program: dict[str, Any], listing: Listing, number: int) -> Iterator[Html]:
    """Steps that differ only in their layer make one entry, and each kernel's code is shown once."""
    groups: dict[tuple[Any, ...], list[int]] = {}
    for index, step in enumerate(program["steps"]):
        calls = (listing.calls[call] for call in step["calls"])
        groups.setdefault((step["kind"], step["shape"], step["kernel"], step["prepare"], *calls), []).append(
            index
        )
    yield tag("h3", "Steps, and what was fused into each")
    for (kind, shape, kernel, prepare, *fused), indices in sorted(groups.items(), key=lambda x: x[0][3]):
        step, anchor = program["steps"][indices[0]], f"{kernel}-of-{number}"
        remarks = [kernel, step["library"] and "library call", prepare and "once for each set of weights"]
        remarks.append(len(indices) > 1 and f"{len(indices)} steps")
        summary = tag("summary", tag("code", f"{kind} {shape}"), " ", short_names(step["operators"]), " ",
                      tag("span", ", ".join(filter(None, remarks)), class_="place"))  # fmt: skip
        facts = f"{step['dtype']}, {step['flops']:,} operations, {_size(step['bytes'])} read and written."
        if code := program["code"].pop(kernel, None):
            code = tag("pre", code, id=anchor)
        elif kernel:
            code = tag("a", f"The code of {kernel} is above.", href=f"#{anchor}")
        where = tag("p", f"Step {', '.join(map(str, indices))}: {facts}", class_="faint")
        yield tag("details", summary, where, _operators(fused), code, class_="kernel")


def _graph(number: int, record: Metrics, listing: Listing | None) -> Iterator[Html]:
    yield tag("summary", title(record), class_="failed" if record.fail_type else None)
    if listing:
        counts = {
            "operators": len(listing.calls),
            "kernels": record.kernels,
            "library calls": record.library_calls,
        }
        sizes = {
            "peak memory": record.peak_bytes,
            "parameters": record.param_bytes,
            "packed": record.prepared_bytes,
        }
        yield _tiles(counts | {key: _size(x) for key, x in sizes.items()} | {"target": record.target})
        yield tag(
            "p",
            f"Compiled, as {record.cache_miss_reason}." if record.cache_miss_reason else "From the cache.",
        )
    program = json.loads(listing.json) if listing else {"steps": []}
    if record.fallback_ops:
        externs = [step["calls"][0] for step in program["steps"] if step["kind"] == "extern"]
        calls = dict.fromkeys(listing.calls[call] for call in externs) if listing else {}
        named = {name for name, _ in calls}
        yield tag("h3", "Fallbacks: operators that run in PyTorch")
        yield _operators([*calls, *((name, None) for name in record.fallback_ops if name not in named)])
    if listing:
        yield from _memory_plan(program)
        yield from _kernels(program, listing, number)
    fields = json.dumps(dataclasses.asdict(record), indent=2, ensure_ascii=False)
    yield tag("details", tag("summary", "The whole record"), tag("pre", fields), class_="faint")


def _body(records: list[Metrics]) -> Iterator[Html]:
    yield tag("h1", "Braze report")
    if records:
        last = records[-1]
        versions = f"Braze {last.braze_version}, PyTorch {last.pytorch_version}, Python {last.python_version}"
        yield tag("p", versions, class_="faint")
        yield _tiles(
            {
                "graphs": len(records),
                "compiling": duration(sum(map(_seconds, records))),
                "from the cache": sum(x.cache_hit for x in records),
                "kernels": sum(x.kernels for x in records),
                "graph breaks": sum(len(x.graph_breaks) for x in records),
                "recompiles": sum(bool(x.recompile_reason) for x in records),
                "fallback operators": len({name for x in records for name in x.fallback_ops}),
                "failures": sum(bool(x.fail_type) for x in records),
            }
        )
        yield from _timeline(records)
        yield from _events(records)
    for profile in _profile.latest:
        yield from _profile_table(profile)
    yield tag("h2", "Graphs") if records else tag("p", "This process has compiled no graph.")
    listings = {id(listing.record): listing for listing in _metrics.listings}
    for number, record in enumerate(records):
        content = _graph(number, record, listings.get(id(record)))
        is_open = "" if len(records) <= _FEW_GRAPHS else None
        yield tag("details", content, id=f"graph-{number}", class_="graph", open=is_open)


def report(path: str | os.PathLike[str]) -> None:
    """Writes one self-contained HTML page about this process's compiles, with the latest `braze.profile`."""
    style = Html(Path(__file__).with_name("_report.css").read_text())
    head = tag("head", _HEAD, tag("title", "Braze report"), tag("style", style))
    page = tag("html", head, tag("body", _body(_metrics.metrics())), lang="en")
    # A file name that is not UTF-8 holds surrogates.
    Path(path).write_text(f"<!doctype html>\n{page}\n", encoding="utf-8", errors="backslashreplace")

"""Writes docs/operators.md."""

import collections
import functools
import textwrap

import torch

from operator_sweep.trial import FALLBACK, LEFT_OUT, NATIVE, UNCAPTURED, WRONG

_PAGE = """# Operators

PyTorch's operator database (`op_db`) describes {total} operators and variants, each with sample calls.
`make test-operators` runs them through Braze and writes this page. These counts are for PyTorch {version}
on the CPU.

| Operators | Count |
|---|---|
| Native: right with `fallback=False` | {native} ({share:.1%} of those captured) |
| Right through the fallback | {fallback} |
| Wrong | {wrong} |
| Not captured by PyTorch | {uncaptured} |
| Left out: {kinds} | {left_out} |

Core ATen operators that fell back: {core}.

## Method

Each operator gets up to {count} of its samples for each of {dtypes}, chosen by a seed. That makes {samples}
samples, {gradients} of them with gradients. An operator's samples are one graph for
`torch.compile(backend="braze", fullgraph=True)`, and it is native only if that graph and its backward graph
both are.

Values, dtypes, sizes, strides, aliasing, changed arguments and gradients are compared with eager's.
Integers must be equal, and floats are judged against float64 by the rule of [`braze.verify`](debugging.md),
with no tolerance for any one operator. What PyTorch leaves unspecified is not compared: the contents of
`empty` tensors, and which of several equal elements `topk`, `kthvalue`, `mode` and an unstable sort point
to. {skipped} samples of counted operators are dropped because they fail under `backend="aot_eager"` too.

To try some operators, or more of their samples, run this from `tests/`:

```sh
python -m operator_sweep 'special.*' topk --samples 20 --seed 1
python -m operator_sweep --through inference   # without gradients
python -m operator_sweep --through package     # as .pt2 files, undecomposed and without gradients
python -m operator_sweep --dynamic             # with symbolic sizes
python -m operator_sweep --device cuda
```
"""


def _names(names):
    return ", ".join(f"`{name}`" for name in sorted(names)) or "none"


def is_core(name):
    """For a name such as aten.add.Tensor."""
    operator = functools.reduce(lambda x, part: getattr(x, part, None), name.split("."), torch.ops)
    return torch.Tag.core in getattr(operator, "tags", ())


def _fallback_table(outcomes):
    users = collections.defaultdict(list)
    for outcome in outcomes:
        missing = (name.removeprefix("aten.").removesuffix(".default") for name in outcome.details)
        users[_names(missing)].append(outcome.name)
    rows = sorted(f"| {_names(names)} | {missing} |" for missing, names in users.items())
    return "\n".join(["| Operator | What runs in PyTorch |", "|---|---|", *rows]) if rows else ""


def _listing(introduction, outcomes):
    return f"{introduction}: {_names(x.name for x in outcomes)}." if outcomes else ""


def _wrapped(paragraph):
    if paragraph.startswith(("|", "`" * 3)):
        return paragraph
    return textwrap.fill(paragraph, 120, break_on_hyphens=False, break_long_words=False)


def markdown(outcomes, settings):
    having = {
        verdict: [x for x in outcomes if x.verdict == verdict]
        for verdict in (NATIVE, FALLBACK, WRONG, UNCAPTURED, LEFT_OUT)
    }
    counted = having[NATIVE] + having[FALLBACK] + having[WRONG]
    kinds = collections.Counter(x.details[0] for x in having[LEFT_OUT])
    page = _PAGE.format(
        total=len(outcomes),
        version=torch.__version__.partition("+")[0],
        native=len(having[NATIVE]),
        share=len(having[NATIVE]) / max(len(counted), 1),
        fallback=len(having[FALLBACK]),
        wrong=len(having[WRONG]),
        uncaptured=len(having[UNCAPTURED]),
        left_out=len(having[LEFT_OUT]),
        kinds=", ".join(f"{kind} ({count})" for kind, count in kinds.most_common()),
        core=_names({name for x in having[FALLBACK] for name in x.details if is_core(name)}),
        count=settings.samples,
        dtypes=", ".join(settings.dtypes),
        samples=f"{sum(x.samples for x in counted):,}",
        gradients=f"{sum(x.with_gradients for x in counted):,}",
        skipped=sum(x.uncaptured_samples for x in counted),
    ).strip()
    sections = {
        "Wrong": _listing("These differ from eager, or fail to compile", having[WRONG]),
        "What falls back": _fallback_table(having[FALLBACK]),
        "What PyTorch cannot capture": _listing(
            "Every chosen sample of these fails before it reaches a backend. Without `fullgraph=True` most "
            "end the graph and run eagerly",
            having[UNCAPTURED],
        ),
        "Other strides than eager's": _listing(
            "For some samples of these, PyTorch traces other strides or aliasing than its own kernel gives. "
            "The rest of the graph is traced on that, so Braze follows the trace",
            [x for x in counted if x.traced_otherwise],
        ),
    }
    page += "".join(f"\n\n## {title}\n\n{text}" for title, text in sections.items() if text)
    return "\n\n".join(map(_wrapped, page.split("\n\n"))) + "\n"

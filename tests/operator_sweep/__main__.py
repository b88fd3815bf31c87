"""python -m operator_sweep [PATTERN ...], from tests/. It fails if any operator is wrong."""

import argparse
import collections
import dataclasses
import fnmatch
import json
import os
import random
import sys
import warnings
from pathlib import Path

from operator_sweep import report
from operator_sweep.samples import DTYPES, OPERATORS
from operator_sweep.trial import LEFT_OUT, NATIVE, WRONG, Outcome, Settings
from operator_sweep.workers import try_all


def parse_arguments():
    parser = argparse.ArgumentParser(prog="operator_sweep", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names in op_db, such as 'special.*'")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--samples", type=int, default=2, help="for each operator and dtype")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slice", type=int, metavar="COUNT", help="only so many operators, by the seed")
    parser.add_argument(
        "--through", choices=["compile", "inference", "interpreter", "package"], default="compile"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dynamic", action="store_true", help="with symbolic sizes")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--results", type=Path, help="a JSON line for each operator; resumes from it")
    parser.add_argument("--retry", action="store_true", help="try again whatever was not native")
    parser.add_argument("--report", type=Path, help="write the counts to this Markdown file")
    arguments = parser.parse_args()
    for pattern in arguments.patterns:
        if not fnmatch.filter(OPERATORS, pattern):
            parser.error(f"no operator matches {pattern!r}")
    return arguments


def earlier_outcomes(path, settings):
    lines = map(json.loads, path.read_text().splitlines()) if path and path.exists() else ()
    return {x["name"]: Outcome(**x) for x in lines if Settings(**x.pop("settings")) == settings}


def main():
    arguments = parse_arguments()
    warnings.simplefilter("ignore")
    settings = Settings(
        arguments.through,
        arguments.dtypes,
        arguments.samples,
        arguments.seed,
        arguments.device,
        arguments.dynamic,
    )
    names = [name for name in OPERATORS if any(fnmatch.fnmatch(name, x) for x in arguments.patterns)]
    if arguments.slice:
        names = random.Random(settings.seed).sample(sorted(names), min(arguments.slice, len(names)))
    outcomes = earlier_outcomes(arguments.results, settings)
    if arguments.retry:
        outcomes = {name: x for name, x in outcomes.items() if x.verdict in (NATIVE, LEFT_OUT)}
    with open(arguments.results or os.devnull, "a", buffering=1) as log:
        for outcome in try_all([name for name in names if name not in outcomes], settings, arguments.workers):
            outcomes[outcome.name] = outcome
            print(
                json.dumps(dataclasses.asdict(outcome) | {"settings": dataclasses.asdict(settings)}), file=log
            )
            print(f"{outcome.name}: {outcome.verdict}", *outcome.details, sep="\n    ", flush=True)
    chosen = [outcomes[name] for name in names]
    counts = collections.Counter(outcome.verdict for outcome in chosen)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    if arguments.report:
        arguments.report.write_text(report.markdown(chosen, settings))
    return counts[WRONG] > 0


sys.exit(main())

"""Prints what measure.py found. A workload's rows are a dict for each engine."""

import statistics
from dataclasses import dataclass
from typing import Any


@dataclass
class Result:
    name: str
    rows: dict[str, dict[str, Any]]
    # The least time that the machine allows, if it is known.
    floor_ms: float | None

    def finished(self):
        return {engine: row for engine, row in self.rows.items() if "failed" not in row}

    def share(self, row):
        return f"{self.floor_ms / steady_ms(row):.0%}" if self.floor_ms else "-"

    def lead(self, engine):
        """Its speed over that of the fastest other compiler, or of eager."""
        rows = self.finished()
        peers = [row for other, row in rows.items() if other.split("+")[0] not in ("braze", "dynamo_only")]
        return min(speedup(rows[engine], peer) for peer in peers) if engine in rows and peers else None


def steady_ms(row):
    return statistics.median(row["turns_ms"])


def speedup(row, over):
    return statistics.median(b / a for a, b in zip(row["turns_ms"], over["turns_ms"], strict=True))


def show_rows(result):
    base = next(iter(result.finished().values()), None)
    for engine, row in result.rows.items():
        text = row.get("failed") or (
            f"first {row['first_s']:6.2f} s  steady {steady_ms(row):8.3f} ms  "
            f"speed {speedup(row, base):5.2f}x  ceiling {result.share(row):>4}  "
            f"peak {row['peak_mib']:5.0f} MiB  error {row['error']:.1e}"
        )
        print(f"{result.name:15} {engine:16} {text}", flush=True)


def _show_table(title, header, lines):
    print(f"\n{title}\n")
    for cells in [["Workload", *header], ["---"] * (1 + len(header)), *lines]:
        print("| " + " | ".join(cells) + " |")


def _figure(number):
    return f"{number:,.0f}" if number >= 1000 else f"{number:.3g}"


def _line(result, engines, read):
    rows = result.finished()
    return [f"`{result.name}`", *(_figure(read(rows[x])) if x in rows else "failed" for x in engines)]


def show_tables(results, engines):
    header, lines = list(engines), [_line(result, engines, steady_ms) for result in results]
    if ours := next((engine for engine in engines if engine.split("+")[0] == "braze"), None):
        header += ["Over the fastest", "Of the ceiling"]
        leads = [result.lead(ours) for result in results]
        for line, result, lead in zip(lines, results, leads, strict=True):
            row = result.finished().get(ours)
            line += [f"{lead:.2f}x" if lead else "-", result.share(row) if row else "-"]
        if len(leads) > 1 and all(leads):
            lines.append(
                ["Geometric mean", *[""] * len(engines), f"{statistics.geometric_mean(leads):.2f}x", ""]
            )
    _show_table("Steady calls, in milliseconds", header, lines)
    for title, key in ("Peak memory, in MiB", "peak_mib"), ("First calls, in seconds", "first_s"):
        _show_table(title, engines, [_line(x, engines, lambda row, key=key: row[key]) for x in results])

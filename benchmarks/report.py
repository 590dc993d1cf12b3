"""Turn results into text, JSON and a chart."""

import importlib.metadata
import json
import os
import platform
import shutil
import subprocess
from pathlib import Path
from typing import Any

from .row import OURS, UNCHECKED

Results = dict[str, dict[str, Any]]


def machine() -> dict[str, Any]:
    facts = {"python": platform.python_version(), "cores": len(os.sched_getaffinity(0))}
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            facts["cpu"] = line.partition(":")[2].strip()
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        facts["gpu"] = subprocess.run(query, capture_output=True, text=True).stdout.strip()
    for package in ("slang2drjit", "drjit", "torch", "slangtorch", "slangpy", "warp-lang"):
        for found in importlib.metadata.distributions(name=package):
            facts.setdefault(package, found.version)
    return facts


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e6:.1f} µs"


def failures(result: dict[str, Any]) -> list[str]:
    parts = {"the row": result, **result["sides"]}
    parts |= {f"{side} at a tenth": entry for side, entry in result.get("tenth", {}).items()}
    return [f"{name}: {part['failure']}" for name, part in parts.items() if "failure" in part]


def details(name: str, result: dict[str, Any]) -> str:
    lines = [f"{name}: {result['title']}"]
    for side, entry in result["sides"].items():
        if "seconds" in entry:
            line = f"  {side:<24}{duration(entry['seconds']):>10} ±{entry['spread']:<4.0%}"
            line += f"{entry['peak_bytes'] / 2**20:9.2f} MiB" if "peak_bytes" in entry else " " * 13
            line += f"  error {entry['error']:.0e}" if "error" in entry else ""
            lines.append(line + (f"  {entry['setting']}" if entry.get("setting") else ""))
    return "\n".join(lines + [f"  FAILED {text[:300]}" for text in failures(result)])


def table(results: Results) -> str:
    """One line a row: our time, then each figure with its limit."""
    lines = []
    for name, result in results.items():
        seconds = result["sides"].get(OURS, {}).get("seconds")
        cells = [
            f"{entry['what'].replace('time / ', '/ ').replace(UNCHECKED, 'unchecked')} "
            f"{entry['value']:.3g}"
            + ("" if entry["limit"] is None else f" (≤{entry['limit']:.3g})")
            + ("" if entry["met"] else " MISSED")
            for entry in result["checks"]
        ]
        cells += [f"FAILED {text.partition(':')[0]}" for text in failures(result)]
        lines.append(f"{name:<32}{duration(seconds) if seconds else '':>10}  {'; '.join(cells)}")
    return "\n".join(
        [f"{'row':<32}{'our time':>10}  / side: our time over its; (≤ target)", *lines]
    )


def write_json(path: Path, facts: dict[str, Any], results: Results) -> None:
    path.write_text(json.dumps({**facts, "rows": results}, indent=1, default=str) + "\n")


def write_chart(path: Path, results: Results, subtitle: str) -> None:
    from matplotlib.figure import Figure

    bars = [
        (f"{name}: {side}", 1 / entry["value"], entry["limit"], entry["met"])
        for name, result in results.items()
        for entry in result["checks"]
        if (side := entry["what"].removeprefix("time / ")) in result["sides"] and side != UNCHECKED
    ]
    figure = Figure(figsize=(9, 1.4 + 0.26 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for place, (_, speed, limit, met) in enumerate(bars):
        colour = "#9aa5b1" if limit is None else "#2b7bba" if met else "#d9730d"
        axes.barh(place, speed - 1, left=1, color=colour)
        if limit:
            axes.plot(1 / limit, place, "k|", markersize=13)
        axes.annotate(
            f"{speed:.3g}×", (1, place), (4, -3), ("axes fraction", "data"), "offset points"
        )
    axes.set_yticks(range(len(bars)), [label for label, *_ in bars])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    marks = [1, *(x for _, speed, limit, _ in bars for x in (speed, 1 / (limit or 1)))]
    axes.set(xscale="log", xlim=(min(marks) / 2, max(marks) * 2), title=subtitle)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter("")
    axes.set_xlabel("their time over ours (| is the target; orange misses it)")
    figure.savefig(path, dpi=130)

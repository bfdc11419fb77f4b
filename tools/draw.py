"""Draws the manual's charts. It needs the packages in tools/requirements.txt.

python3 tools/draw.py speed doc/speed.svg
python3 tools/draw.py traces doc/study.svg together in-turns
"""

import argparse
import itertools
import json
import re
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

MANUAL = Path(__file__).resolve().parent.parent / "doc"
TESTS = {"pp512": "a prompt of 512 tokens", "tg32": "generating"}
COLOURS = {"attention": "C0", "router": "C4", "routed": "C1", "shared": "C2", "read": "C9"}

Ratios = dict[str, dict[str, float]]


def read_ratios() -> Ratios:
    """For each model and test, from the first table in performance.md."""
    table = re.findall(r"(?m)(?:^\|.*\n)+", (MANUAL / "performance.md").read_text())[0]
    head, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    ratios: Ratios = {}
    for row in (dict(zip(head, cells, strict=True)) for cells in rows):
        if row["Model"]:
            tests = ratios[row["Model"]] = {}
        tests[row["Test"]] = float(row["Over ik_llama.cpp"].split("**")[1])
    return ratios


def draw_speed() -> None:
    ratios = read_ratios()
    _, axes = plt.subplots(figsize=(7, 1.2 + 0.6 * len(ratios)))
    for number, (test, title) in enumerate(TESTS.items()):
        places = [row + 0.38 * (number - 0.5) for row in range(len(ratios))]
        bars = axes.barh(places, [tests[test] for tests in ratios.values()], 0.35, label=title)
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(ratios)), ratios)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("speed over ik_llama.cpp's, on the same two cores")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(TESTS), frameon=False)


def read_chunk(folder: Path) -> tuple[list[str], list[dict[str, Any]]]:
    """The workers' names, and the last chunk's tasks, in ms from its start."""
    events = json.loads((folder / "timeline.json").read_text())["traceEvents"]
    tasks = [it for it in events if it["ph"] == "X" and it["args"]["phase"] == "prefill"]
    last = max(it["args"]["batch"] for it in tasks)
    tasks = [it for it in tasks if it["args"]["batch"] == last]
    start = min(it["ts"] for it in tasks)
    return [it["args"]["name"] for it in events if it["ph"] == "M"], [
        it | {"ts": (it["ts"] - start) / 1e3, "dur": it["dur"] / 1e3} for it in tasks
    ]


def join_neighbours(tasks: list[dict[str, Any]]) -> list[tuple[float, float]]:
    """Starts and lengths. Gaps too short to see are closed, which keeps the file small."""
    spans: list[list[float]] = []
    for task in sorted(tasks, key=lambda it: it["ts"]):
        if not spans or task["ts"] > spans[-1][1] + 1:
            spans.append([task["ts"], 0])
        spans[-1][1] = task["ts"] + task["dur"]
    return [(start, end - start) for start, end in spans]


def draw_traces(folders: list[Path]) -> None:
    figure, rows = plt.subplots(len(folders), sharex=True, squeeze=False, figsize=(8, 3.4))
    bars = {}
    for (axes,), folder in zip(rows, folders, strict=True):
        workers, tasks = read_chunk(folder)
        for worker, (name, colour) in itertools.product(range(len(workers)), COLOURS.items()):
            if own := [it for it in tasks if (it["tid"], it["name"]) == (worker, name)]:
                bars[name] = axes.broken_barh(
                    join_neighbours(own), (worker - 0.4, 0.8), color=colour
                )
        axes.set_yticks(range(len(workers)), workers)
        axes.set_ylim(len(workers) - 0.5, -0.5)
        axes.set_title(folder.name, loc="left")
    axes.set_xlabel("ms")
    figure.legend(bars.values(), bars, loc="outside upper center", ncols=len(bars), frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chart", choices=["speed", "traces"])
    parser.add_argument("output", type=Path)
    parser.add_argument("folders", type=Path, nargs="*", help="that --trace has written")
    options = parser.parse_args()
    plt.rcParams.update({"figure.constrained_layout.use": True, "svg.fonttype": "none"})
    plt.rcParams["svg.hashsalt"] = "moe-sched"  # so the same figures give the same file
    if options.chart == "speed":
        draw_speed()
    else:
        draw_traces(options.folders)
    plt.savefig(options.output, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()

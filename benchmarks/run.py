"""Run the benchmarks, then write docs/performance.md and its chart from benchmarks/results.

python benchmarks/run.py                 everything
python benchmarks/run.py ols iv          some areas; --only and --peers are passed on
python benchmarks/run.py --report        only write the page
"""

from __future__ import annotations

import argparse
import json
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import psutil
from harness import CORES, RESULTS, RSCRIPT

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
AREAS = {
    "ols": "Least squares",
    "fixed_effects": "Absorbed effects",
    "inference": "Standard errors",
    "gls": "Generalised least squares",
    "iv": "Instrumental variables",
    "quantile": "Quantile regression",
    "files": "Files",
    "many": "Many models",
    "explain": "Reports",
    "lab": "The lab",
    "scale": "Beyond memory",
    "breadth": "Other inputs",
    "methods": "Methods after a fit",
    "outputs": "Tables, plots and commands",
}
PACKAGES = """numpy numba pandas pyarrow dask
    fereg pyfixest statsmodels linearmodels wildboottest pinball-qr duckreg"""
CHARTED = ("ols", "fixed_effects", "iv", "quantile")


def machine() -> str:
    """The hardware, and the versions of what is raced."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in PACKAGES.split() if name in installed]
    if RSCRIPT:
        code = (
            'for (p in intersect(c("fixest", "quantreg", "estimatr"), .packages(TRUE))) '
            'writeLines(paste(p, packageVersion(p))); cat(paste("R", getRversion()))'
        )
        versions += subprocess.check_output([RSCRIPT, "-e", code], text=True).splitlines()
    return (
        f"{CORES} cores of {named.group(1) if named else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}; {', '.join(versions)}."
    )


def rows_of(area: str) -> list[dict]:
    path = RESULTS / f"{area}.json"
    return json.loads(path.read_text()) if path.exists() else []


def figure(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = 1000 * value, "ms"
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}".replace(" %", "%")


def remark(gap: str | None) -> str:
    return "" if gap is None else " (has other terms)" if gap == "inf" else f" (differs by {gap})"


def missed(row: dict) -> bool:
    return bool(row["ratio"]) and row["ratio"] < (row["target"] or 0)


def table(rows: list[dict]) -> str:
    """The rows in Markdown, less the columns that none of them fills."""
    notes = list(dict.fromkeys(row["note"] for row in rows if row["note"]))
    filled = [cells(row, notes) for row in rows]
    heads = [head for head in filled[0] if any(row[head] for row in filled)]
    rule = ["---" if head in ("Work", "Compared with", "Others") else "--:" for head in heads]
    body = [[row[head].replace("|", "&#124;") for head in heads] for row in filled]
    lines = ["| " + " | ".join(line) + " |" for line in (heads, rule, *body)]
    return "\n".join([*lines, "", *(f"{at}. {note}" for at, note in enumerate(notes, 1))]).strip()


def cells(row: dict, notes: list[str]) -> dict[str, str]:
    shown = {
        name: f"{name} {figure(value, row['unit'])}" + remark(row["differing"].get(name))
        for name, value in sorted(row["values"].items(), key=lambda item: item[1])
        if name != "betahat"
    }
    return {
        "Work": row["work"] + (f" [{notes.index(row['note']) + 1}]" if row["note"] else ""),
        "betahat": figure(row["values"]["betahat"], row["unit"]),
        "Compared with": shown.pop(row["against"], ""),
        "Ratio": f"{row['ratio']:g}×" if row["ratio"] else "",
        "Target": f"{row['target']:.3g}×" + " **missed**" * missed(row) if row["target"] else "",
        "Growth": f"{row['growth']:g}×" if row.get("growth") else "",
        "Others": ", ".join(shown.values()),
    }


def chart() -> None:
    from matplotlib.figure import Figure

    groups = {
        AREAS[area]: [row for row in rows_of(area) if row["unit"] == "s" and row["ratio"]]
        for area in CHARTED
    }
    sizes = [len(rows) + 1 for rows in groups.values()]
    canvas = Figure(figsize=(10, 0.2 * sum(sizes) + 2), layout="constrained")
    panels = canvas.subplots(len(groups), sharex=True, height_ratios=sizes)
    for axes, (title, rows) in zip(panels, groups.items()):
        places = range(len(rows))
        colours = ["#E69F00" if missed(row) else "#0072B2" for row in rows]
        axes.barh(places, [row["ratio"] - 1 for row in rows], 0.7, left=1, color=colours)
        axes.plot([row["target"] for row in rows], places, "k|", markersize=10)
        axes.set_yticks(places, [row["work"] for row in rows], fontsize=7.5)
        axes.set(xscale="log", ylim=(len(rows) - 0.3, -0.7))
        axes.set_title(title, loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    ticks = [1, 2, 5, 10, 20, 50]
    panels[-1].set_xticks(ticks, [f"{tick}×" for tick in ticks])
    panels[-1].set_xlabel("Times as fast as the peer.\nA tick marks the target; orange misses it.")
    (DOCS / "images").mkdir(exist_ok=True)
    canvas.savefig(DOCS / "images" / "performance.png", dpi=100)


def fill(page: Path, text: str) -> None:
    """Replace what stands between a page's two markers."""
    start, end = "<!-- measured -->\n", "\n<!-- end of measured -->"
    before, rest = page.read_text(encoding="utf-8").split(start)
    page.write_text(before + start + text + end + rest.split(end)[1], encoding="utf-8")


def report() -> None:
    parts = [f"Measured on {(RESULTS / 'machine.txt').read_text().strip()}"]
    parts += [
        f"### {title}\n\n{table(rows)}" for area, title in AREAS.items() if (rows := rows_of(area))
    ]
    fill(DOCS / "performance.md", "\n\n".join(parts))
    digits = [
        f"| {r['work']} | {r['rows']:,} | {r['betahat']} | {r.get('lm', '')} |"
        for r in rows_of("digits")
    ]
    fill(
        DOCS / "accuracy.md",
        "\n".join(["| Data | Rows | betahat | `lm` |", "|---|--:|--:|--:|", *digits]),
    )
    chart()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("areas", nargs="*", default=[*AREAS, "accuracy"])
    parser.add_argument("--report", action="store_true")
    args, passed_on = parser.parse_known_args()
    if not args.report:
        (RESULTS / "machine.txt").write_text(machine() + "\n")
        for area in args.areas:
            subprocess.run([sys.executable, HERE / f"{area}.py", *passed_on], check=True)
    report()

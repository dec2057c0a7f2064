"""The map from assumptions to results.

Each chain of results is a ladder: a rung follows from the rung above it and from the assumptions
beside it. Drawn so, no two arrows cross.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise

from betahat.assumptions.logic import rungs
from betahat.assumptions.statements import ASSUMPTIONS, CHAINS, RESULTS
from betahat.report.colours import MUTED
from betahat.report.diagrams import shapes
from betahat.report.diagrams.diagram import Diagram
from betahat.report.diagrams.shapes import Arrow, Box, Panel, Text, box_height

# Each status with its sign, which says in black and white what the colour says.
MARKS = {
    "verified": ("✓", shapes.GOOD),
    "not rejected": ("○", shapes.COOL),
    "rejected": ("✗", shapes.BAD),
    "untestable": ("?", shapes.OPEN),
    "holds": ("✓", shapes.GOOD),
    "standing": ("○", shapes.COOL),
    "approximate": ("≈", shapes.OPEN),
    "not guaranteed": ("–", shapes.FADED),
    "assumed": ("✓", shapes.GOOD),
    "not assumed": ("–", shapes.FADED),
    "follows": ("✓", shapes.COOL),
}

_WIDE = 196.0  # a box
_BETWEEN = 36.0  # an assumption and its result
_WIDTH = 2 * _WIDE + _BETWEEN
_TOP = 50.0

_RECIPES = {
    "iv": (
        "IV: one instrument for each regressor",
        [
            ("Moment conditions", "E[Zᵢ(Yᵢ − Xᵢᵀβ)] = 0", "k equations in k unknowns"),
            ("Relevance solves them", "β = E[ZᵢXᵢᵀ]⁻¹ E[ZᵢYᵢ]"),
            ("Averages replace expectations", "β̂ = (ZᵀX)⁻¹ ZᵀY"),
            ("With one regressor", "β̂ = cov(z, y) / cov(z, x)", "reduced form over first stage"),
        ],
    ),
    "2sls": (
        "2SLS: as many instruments, or more",
        [
            ("Moment conditions", "E[Zᵢ(Yᵢ − Xᵢᵀβ)] = 0", "at least k equations in k unknowns"),
            ("First stage: k instruments from many", "X̂ = Z (ZᵀZ)⁻¹ ZᵀX"),
            ("Second stage: IV with X̂", "β̂ = (X̂ᵀX)⁻¹ X̂ᵀY = (X̂ᵀX̂)⁻¹ X̂ᵀY"),
            ("Residuals", "Û = Y − Xβ̂", "from X itself, never from X̂"),
        ],
    ),
}


def assumption_map(estimator: str, status: Mapping[str, str] | None = None) -> Diagram:
    """The ladders of one estimator, each box marked with its `status` if there is one."""
    return Diagram(
        [[_ladder(heading, first, status or {}) for heading, first in CHAINS[estimator]]]
    )


def theory_map(estimator: str, status: Mapping[str, str]) -> Diagram:
    """The map with what a class needs beside it: how exogeneity weakens, or how IV is built."""
    if estimator in _RECIPES:
        return Diagram([[*assumption_map("iv", status).rows[0], _recipe(*_RECIPES[estimator])]])
    ladders = assumption_map(estimator, status)
    return Diagram([*ladders.rows, [_exogeneity(status)]]) if estimator == "ols" else ladders


def _box(name: str, x: float, y: float, status: Mapping[str, str]) -> Box:
    if name in ASSUMPTIONS:
        item = ASSUMPTIONS[name]
        title, statement, meaning = item.title, item.statement, item.meaning
        title = f"{title} ({item.label})" if item.label else title
        tone, radius = shapes.PLAIN, 3.0
    else:
        result = RESULTS[name]
        title, statement, meaning = result.title, result.statement, result.meaning
        tone, radius = shapes.COOL, 16.0
    lines = [statement]
    if name in status:
        sign, tone = MARKS[status[name]]
        lines.append(f"{sign} {status[name]}")
    return Box(x, y, _WIDE, title, lines, tone, radius, f"{name}: {meaning}")


def _ladder(heading: str, first: str, status: Mapping[str, str]) -> Panel:
    step = box_height(2 if status else 1) + 6
    right, spine = _WIDE + _BETWEEN, _WIDE + 10
    boxes: list[Box] = []
    arrows: list[Arrow] = []
    above: Box | None = None
    y = _TOP
    for rung in rungs(first):
        adds = rung[0].adds
        rows = max(len(adds), len(rung))
        given = [
            _box(name, 0, y + step * (place + (rows - len(adds)) / 2), status)
            for place, name in enumerate(adds)
        ]
        follow = [
            _box(result.name, right, y + step * (place + (rows - len(rung)) / 2), status)
            for place, result in enumerate(rung)
        ]
        middle = y + (step * rows - 6) / 2
        for box in given:
            arrows.append(Arrow([box.right, (spine, box.right[1]), (spine, middle)], head=False))
        for box in follow:
            turn = spine + 8
            arrows.append(Arrow([(spine, middle), (turn, middle), (turn, box.left[1]), box.left]))
        if above is not None:
            arrows.append(Arrow([above.bottom, follow[0].top]))
        boxes += given + follow
        above = follow[-1]
        y += step * rows + 18
    texts = [
        Text(0, 16, heading, 15, bold=True, centred=False),
        Text(_WIDE / 2, 40, "add these assumptions", 11.5, MUTED),
        Text(right + _WIDE / 2, 40, "and these results follow", 11.5, MUTED),
    ]
    description = f"Assumptions and the results that follow {heading.lower()}."
    return Panel(_WIDTH, y - 22, description, boxes, arrows, texts)


def _exogeneity(status: Mapping[str, str]) -> Panel:
    names = ["strict_exogeneity", "mean_independence", "orthogonality"]
    width = 2 * _WIDTH + 28
    stride = (width - _WIDE) / 2
    boxes = [_box(name, place * stride, 30, status) for place, name in enumerate(names)]
    strict, mean, weakest = boxes
    level = strict.right[1]
    arrows = [
        Arrow([(strict.right[0], level - 6), (mean.x, level - 6)]),
        Arrow([(mean.x, level + 6), (strict.right[0], level + 6)], dashed=True),
        Arrow([mean.right, weakest.left]),
    ]
    gap = (_WIDE + stride) / 2
    texts = [
        Text(0, 16, "Three kinds of exogeneity, strongest first", 15, bold=True, centred=False),
        Text(gap, level - 12, "implies", 11.5, MUTED),
        Text(gap, level + 22, "with a random sample", 11.5, MUTED),
        Text(gap + stride, level - 6, "implies", 11.5, MUTED),
    ]
    description = "Strict exogeneity implies mean independence, which implies orthogonality."
    return Panel(width, strict.bottom[1] + 2, description, boxes, arrows, texts)


def _recipe(heading: str, steps: list[tuple[str, ...]]) -> Panel:
    boxes, y = [], _TOP
    for title, *lines in steps:
        boxes.append(Box(0, y, 290, title, lines, shapes.QUIET))
        y += boxes[-1].height + 30
    arrows = [Arrow([upper.bottom, lower.top]) for upper, lower in pairwise(boxes)]
    texts = [Text(0, 16, heading, 15, bold=True, centred=False)]
    return Panel(300, y - 28, f"{heading}.", boxes, arrows, texts)

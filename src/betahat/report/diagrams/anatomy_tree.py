"""The tree of simple regressions behind one coefficient, with a fit's numbers."""

from __future__ import annotations

from betahat.anatomy.steps import Tree
from betahat.anatomy.wording import counted, figure
from betahat.report.colours import BLUE, MUTED
from betahat.report.diagrams import shapes
from betahat.report.diagrams.diagram import Diagram
from betahat.report.diagrams.shapes import Arrow, Box, Panel, Text, cut

FORMS = {True: "Frisch–Waugh–Lovell", False: "Angrist–Pischke"}

_SHOWN = 3  # controls; any before these are drawn as already taken out
_WIDE = 148.0
_STRIDE = 162.0
_DROP = 44.0


def anatomy_tree(tree: Tree, start: str) -> Diagram:
    """Each row takes its first variable out of the others; `start` says what the top row is."""
    names, last = tree.names, tree.controls
    first = max(0, last - _SHOWN)
    boxes: list[Box] = []
    arrows: list[Arrow] = []
    texts: list[Text] = []
    newest: dict[int, Box] = {}
    y = 56.0
    for stage in range(first, last + 1):
        for column in range(stage, len(names) if stage == first else tree.width):
            cleared = stage if column < tree.width else 0
            line = _net_of(names[:cleared]) or (start if column < tree.width else "as observed")
            tone = (
                shapes.COOL if column == last else shapes.QUIET if column < last else shapes.PLAIN
            )
            tip = f"{names[column]}, {line}"
            box = Box((column - first) * _STRIDE, y, _WIDE, names[column], [line], tone, tip=tip)
            if stage > first:
                arrows.append(Arrow([newest[column].bottom, box.top]))
                slope = f"slope {figure(tree.slopes[stage - 1, column])}"
                texts.append(Text(box.top[0] + 7, y - 9, slope, 11.5, BLUE, centred=False))
            newest[column] = box
            boxes.append(box)
        x, foot = newest[stage].bottom
        reach = newest[tree.width - 1 if stage < last else last + 1].bottom[0]
        if stage < last:
            rail = [(x, foot), (x, foot + 16), (reach, foot + 16)]
            arrows.append(Arrow(rail, BLUE, head=False))
            texts.append(Text(x + 7, foot + 12, "regress on this", 11.5, BLUE, centred=False))
        y = foot + _DROP
    term, outcome = newest[last], newest[last + 1]
    answer = Box(
        term.x,
        y - 14,
        _WIDE + _STRIDE,
        f"slope {figure(tree.slopes[last, last + 1], 4)}",
        ["of the right on the left: the coefficient"],
        shapes.GOOD,
        radius=16.0,
    )
    arrows += [Arrow([box.bottom, (box.bottom[0], answer.y)]) for box in (term, outcome)]
    width = max(outcome.x + _WIDE + 16, 440)
    count = tree.number(last, last + 1)
    heading = f"{names[last]} in {counted(count, 'simple regression')}"
    note = f"{FORMS[tree.clears_outcome]} form. Each arrow leads to a regression's residuals."
    texts += [
        Text(0, 16, cut(heading, width, 16), 15, bold=True, centred=False),
        Text(
            0, 36, note if last else "There is no other term to take out.", 12, MUTED, centred=False
        ),
    ]
    description = f"The coefficient of {heading}."
    return Diagram([[Panel(width, answer.bottom[1], description, [*boxes, answer], arrows, texts)]])


def outline(tree: Tree, start: str) -> str:
    """The same tree as text, root first. A step that two others share is written out once."""
    last, written = tree.controls, set()
    count = tree.number(last, last + 1)
    lines = [f"{FORMS[tree.clears_outcome]}: {counted(count, 'simple regression')}"]
    lines.append(f"Every column starts {start}; 'a | b' is the residual of a net of b.")

    def name(column: int, stage: int) -> str:
        given = tree.names[:stage] if column < tree.width else ()
        listed = ", ".join(given) if len(given) <= _SHOWN else f"{len(given):,} controls"
        return f"({tree.names[column]} | {listed})" if given else tree.names[column]

    def write(stage: int, column: int, branch: str, stem: str) -> None:
        step = tree.step(stage, column)
        if step.number in written:
            lines.append(f"{branch}[{step.number}] as above")
            return
        written.add(step.number)
        regression = f"{name(column, stage)} on {name(stage, stage)}"
        lines.append(f"{branch}[{step.number}] {regression}: slope {figure(step.slope, 4)}")
        inputs = [c for c, made in zip((column, stage), step.inputs) if made]
        for c in inputs if stage > last - _SHOWN - 1 else ():
            end = c == inputs[-1]
            write(stage - 1, c, stem + ("└─ " if end else "├─ "), stem + ("   " if end else "│  "))

    write(last, last + 1, "", "")
    if len(written) < count:
        lines.append(f"The {count - len(written):,} earlier steps are in tidy().")
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines)


def _net_of(names: tuple[str, ...]) -> str:
    listed = f"net of {', '.join(names)}"
    if len(names) > 1 and (len(names) > _SHOWN or shapes.text_width(listed, 12) > _WIDE - 8):
        return f"net of {len(names):,} controls"
    return listed if names else ""

"""The colours of every plot, diagram and report.

The hues are Okabe and Ito's, which stay apart under the common kinds of colour blindness. Nothing
is told by colour alone: series also differ in marker or dash, and verdicts carry a sign.
"""

BLUE = "#0072b2"
VERMILION = "#d55e00"
GREEN = "#009e73"
ORANGE = "#e69f00"
PURPLE = "#cc79a7"
SKY = "#56b4e9"

INK = "#1f2933"  # text
MUTED = "#5f6b7a"  # secondary text, reference lines
RULE = "#c3cad3"  # axes and borders
FAINT = "#e9ecf0"  # grid lines

SERIES = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK)

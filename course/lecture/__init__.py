"""What the decks' code cells share: the wage data, numbers and tables as text, and pictures."""

from lecture.canvas import lab_picture
from lecture.text import lab_table, num, table
from lecture.wages import EQUATION, wage1

__all__ = ["EQUATION", "lab_picture", "lab_table", "num", "table", "wage1"]

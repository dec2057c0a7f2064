"""Summaries, tables, plots and the explained report, made from plain values."""

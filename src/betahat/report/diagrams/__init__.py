"""Diagrams of boxes and arrows: the map of assumptions and the tree of simple regressions."""

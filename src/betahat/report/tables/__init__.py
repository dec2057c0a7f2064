"""Regression tables: models are laid out once as a grid of text, and each format draws the grid."""

"""Which assumptions buy which results, and what a fit's data say about each assumption."""

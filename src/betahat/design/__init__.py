"""From a formula and raw rows to blocks of numbers."""

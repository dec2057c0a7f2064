"""Several models from one reading of the data: shared rows, shared cross-products, and groups."""

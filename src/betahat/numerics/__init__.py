"""Arrays only: cross-products, extended precision, rank, distributions, threads, kernels."""

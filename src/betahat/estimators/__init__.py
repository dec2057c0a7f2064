"""Estimators: each turns a prepared problem into an `Estimate`."""

"""What is asked of an estimate after the fit: tests, diagnostics and predictions."""

"""The `betahat` command."""

from betahat.cli.main import main

__all__ = ["main"]

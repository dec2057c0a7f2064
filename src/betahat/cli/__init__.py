"""The `betahat` command."""

from betahat.cli.main import main, run

__all__ = ["main", "run"]

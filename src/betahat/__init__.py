"""Linear regression that is right, fast and shows its work."""

from betahat.errors import (
    BetahatError,
    BetahatWarning,
    CollinearityWarning,
    ConvergenceError,
    DataError,
    FormulaError,
    IdentificationError,
    OptionError,
)

__all__ = [
    "BetahatError",
    "BetahatWarning",
    "CollinearityWarning",
    "ConvergenceError",
    "DataError",
    "FormulaError",
    "IdentificationError",
    "OptionError",
]

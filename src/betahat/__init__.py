"""Linear regression that is right, fast and shows its work."""

from betahat import theory
from betahat.api.ols import ols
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
from betahat.fits.base import Fit
from betahat.fits.ols import OlsFit
from betahat.sources.files import File
from betahat.variance import Cluster

__all__ = [
    "BetahatError",
    "BetahatWarning",
    "Cluster",
    "CollinearityWarning",
    "ConvergenceError",
    "DataError",
    "File",
    "Fit",
    "FormulaError",
    "IdentificationError",
    "OlsFit",
    "OptionError",
    "ols",
    "theory",
]

__version__ = "0.1.0"

"""A fit's work, shown: the small results that its methods return, and its pictures."""

from betahat.fits.work.anatomy import Anatomy, Steps, anatomy
from betahat.fits.work.controls import Decomposition, Sensitivity, decompose, sensitivity
from betahat.fits.work.geometry import Identification, identification, operator
from betahat.fits.work.plots import Plots, plot_coefficients, pretrend_test
from betahat.fits.work.reading import interpret

__all__ = [
    "Anatomy",
    "Decomposition",
    "Identification",
    "Plots",
    "Sensitivity",
    "Steps",
    "anatomy",
    "decompose",
    "identification",
    "interpret",
    "operator",
    "plot_coefficients",
    "pretrend_test",
    "sensitivity",
]

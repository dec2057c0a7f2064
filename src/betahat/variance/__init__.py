"""Covariances. Each `vcov` option is a value that names its columns and computes a core matrix."""

from __future__ import annotations

from betahat.errors import OptionError, listing
from betahat.variance.base import Covariance, Vcov
from betahat.variance.bootstrap import Bootstrap
from betahat.variance.cluster import Cluster
from betahat.variance.robust import Classical, Robust
from betahat.variance.serial import DriscollKraay, NeweyWest
from betahat.variance.spatial import Conley

__all__ = [
    "Bootstrap",
    "Cluster",
    "Conley",
    "Covariance",
    "DriscollKraay",
    "NeweyWest",
    "Vcov",
    "resolve",
]

_NAMED: dict[str, Vcov] = {"iid": Classical(), **{f"HC{n}": Robust(f"HC{n}") for n in range(4)}}


def resolve(vcov: str | Vcov) -> Vcov:
    """The option that the caller's `vcov` stands for."""
    if isinstance(vcov, Vcov):
        return vcov
    for name, option in _NAMED.items():
        if isinstance(vcov, str) and vcov.casefold() == name.casefold():
            return option
    raise OptionError(
        f"vcov={vcov!r} is not known. Choose from {listing(_NAMED)}, or pass an option such as "
        "bh.Cluster('firm')."
    )

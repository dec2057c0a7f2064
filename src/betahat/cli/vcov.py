"""The options that choose the standard errors, shared by the subcommands."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

from betahat.errors import OptionError, listing
from betahat.variance import Bootstrap, Cluster, Conley, DriscollKraay, NeweyWest, Vcov

# A kind's option, the flags that it must have, and those that it may have.
_KINDS: dict[str, tuple[Callable[..., Vcov] | None, tuple[str, ...], tuple[str, ...]]] = {
    **dict.fromkeys(("iid", "HC0", "HC1", "HC2", "HC3", "nid", "ker"), (None, (), ())),
    **dict.fromkeys(("CR0", "CR1", "CR2", "CR3"), (Cluster, ("cluster",), ())),
    "newey-west": (NeweyWest, ("time",), ("panel", "lag", "step")),
    "driscoll-kraay": (DriscollKraay, ("time",), ("lag", "step")),
    "conley": (Conley, ("lat", "lon", "cutoff_km"), ("kernel",)),
    "bootstrap": (Bootstrap, (), ("cluster", "reps", "seed")),
}
_SHORT = {"nw": "newey-west", "dk": "driscoll-kraay"}
_FLAGS = tuple(dict.fromkeys(flag for _, must, may in _KINDS.values() for flag in must + may))


def add_vcov_options(parser: argparse.ArgumentParser) -> None:
    """Add `--vcov` and the flags that its kinds take."""
    add = parser.add_argument_group("standard errors").add_argument
    add(
        "--vcov",
        metavar="KIND",
        help="iid (the default), HC0 to HC3, CR0 to CR3, newey-west, driscoll-kraay, conley, "
        "bootstrap; with --tau also nid and ker",
    )
    add(
        "--cluster",
        metavar="COLUMN",
        action="append",
        help="cluster by this column (CR1 by default); repeat it, or write a,b, for two ways",
    )
    add("--time", metavar="COLUMN", help="the times, for newey-west and driscoll-kraay")
    add("--panel", metavar="COLUMN", help="the units, for newey-west in a panel")
    add("--lag", metavar="N", type=int, help="the longest lag; by default 4 (T/100)^(2/9)")
    add("--step", type=_step, help="a period's length: a number, month, 1h, ..., or observed")
    add("--lat", metavar="COLUMN", help="latitude in degrees, for conley")
    add("--lon", metavar="COLUMN", help="longitude in degrees, for conley")
    add("--cutoff-km", metavar="KM", type=float, help="the reach of correlation, for conley")
    add("--kernel", choices=("uniform", "bartlett"), help="the weights within it")
    add(
        "--reps",
        metavar="N",
        type=int,
        help="the draws of the bootstrap; by default 999 (9,999 with --wild)",
    )
    add("--seed", metavar="N", type=int, help="makes the draws repeatable")


def vcov_from(args: argparse.Namespace) -> str | Vcov | None:
    """The `vcov` that the options ask for; None leaves it to the estimator."""
    given: dict[str, Any] = {f: getattr(args, f) for f in _FLAGS if getattr(args, f) is not None}
    if args.vcov is None and not given:
        return None
    kind = _kind(args.vcov) if args.vcov is not None else "CR1" if "cluster" in given else None
    build, must, may = _KINDS[kind or "iid"]
    for flag in given:
        if flag not in must + may:
            takers = [name for name, (_, a, b) in _KINDS.items() if flag in a + b]
            clash = "needs" if kind is None else f"does not go with {kind} errors. It goes with"
            raise OptionError(f"{_dashed(flag)} {clash} --vcov {' or '.join(takers)}.")
    if lacking := [_dashed(flag) for flag in must if flag not in given]:
        raise OptionError(f"--vcov {kind} needs {' and '.join(lacking)}.")
    if build is None:
        return kind
    names = [name.strip() for text in given.pop("cluster", ()) for name in text.split(",")]
    if build is Cluster:
        return Cluster(*names, kind=str(kind))
    if len(names) > 1:
        raise OptionError(f"--vcov bootstrap draws by one --cluster column, not {listing(names)}.")
    return build(**given, **({"cluster": names[0]} if names else {}))


def _kind(text: str) -> str:
    plain = text.casefold().replace("-", "").replace("_", "")
    for kind in _KINDS:
        if plain == kind.casefold().replace("-", "") or _SHORT.get(plain) == kind:
            return kind
    raise OptionError(f"--vcov {text!r} is not known. Choose from {listing(_KINDS, 20)}.")


def _dashed(flag: str) -> str:
    return "--" + flag.replace("_", "-")


def _step(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text

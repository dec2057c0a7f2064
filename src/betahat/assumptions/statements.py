"""The assumptions of linear regression and the results that they buy, as data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType


@dataclass(frozen=True, slots=True)
class Assumption:
    """One condition on the process that made the data."""

    name: str
    title: str
    statement: str  # in symbols
    meaning: str  # in words
    label: str = ""  # the textbook's number


@dataclass(frozen=True, slots=True)
class Result:
    """One property of an estimator. It follows from the premises of `builds_on`, and `adds`."""

    name: str
    title: str
    statement: str
    meaning: str
    builds_on: str | None
    adds: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Implication:
    """Assumptions that together imply another."""

    premises: tuple[str, ...]
    conclusion: str


_ASSUMPTIONS = (
    Assumption(
        "linear",
        "Linear model",
        "Y = Xβ + U",
        "The outcome is a linear function of the terms, plus an error that holds all the rest.",
        "MLR1",
    ),
    Assumption(
        "random_sample",
        "Random sample",
        "the rows are i.i.d.",
        "The rows are independent draws from one distribution.",
        "MLR2",
    ),
    Assumption(
        "rank",
        "Full rank",
        "rank(X) = k",
        "In the sample, no term is a linear combination of the others.",
        "MLR3",
    ),
    Assumption(
        "population_rank",
        "Population rank",
        "E[XᵢXᵢᵀ] positive definite",
        "In the population, second moments are finite and no term is a combination of the others.",
        "MLR3*",
    ),
    Assumption(
        "strict_exogeneity",
        "Strict exogeneity",
        "E[U | X] = 0",
        "Each error has mean zero, whatever the regressors of every row.",
        "MLR4",
    ),
    Assumption(
        "mean_independence",
        "Mean independence",
        "E[Uᵢ | Xᵢ] = 0",
        "Each error has mean zero, whatever the regressors of its own row.",
        "MLR4'",
    ),
    Assumption(
        "orthogonality",
        "Orthogonality",
        "E[XᵢUᵢ] = 0",
        "The error has mean zero and is uncorrelated with every regressor.",
    ),
    Assumption(
        "spherical",
        "Spherical errors",
        "Var(U | X) = σ²I",
        "The errors have one variance and are uncorrelated with each other.",
        "MLR5",
    ),
    Assumption(
        "normal",
        "Normal errors",
        "U | X is normal",
        "Given the regressors, the errors are normally distributed.",
        "MLR6",
    ),
    Assumption(
        "fourth_moments",
        "Fourth moments",
        "all of them finite",
        "Regressors, instruments and errors have finite fourth moments: huge values are rare.",
    ),
    Assumption(
        "relevance",
        "Relevance",
        "rank E[ZᵢXᵢᵀ] = k",
        "No instrument is a combination of the others (E[ZᵢZᵢᵀ] is positive definite), and "
        "together they move each regressor in a way of its own.",
    ),
    Assumption(
        "valid_instruments",
        "Valid instruments",
        "E[ZᵢUᵢ] = 0",
        "The instruments are uncorrelated with the error.",
    ),
    Assumption(
        "iv_homoskedastic",
        "Constant variance",
        "E[Uᵢ² | Zᵢ] = σ²",
        "The error's variance does not depend on the instruments.",
    ),
    Assumption(
        "linear_quantile",
        "Linear quantile",
        "Q(τ | Xᵢ) = Xᵢᵀβ(τ)",
        "The outcome's conditional quantile is a linear function of the terms.",
    ),
    Assumption(
        "positive_density",
        "Positive density",
        "0 < f(Q(τ | Xᵢ) | Xᵢ) < ∞",
        "Near that quantile the outcome has a continuous, bounded, positive density: "
        "no gap and no heap of ties.",
    ),
    Assumption(
        "constant_density",
        "Constant density",
        "that density is free of Xᵢ",
        "The density at that quantile is the same for every row.",
    ),
)

_RESULTS = (
    Result(
        "least_squares",
        "Least squares",
        "unique minimiser, XᵀÛ = 0",
        "One estimate minimises the sum of squares, its residuals are orthogonal to every term, "
        "and regression anatomy holds. This is algebra.",
        None,
        ("rank",),
    ),
    Result(
        "unbiased",
        "Unbiased",
        "E[β̂ | X] = β",
        "Over repeated samples of any size, the estimate is right on average.",
        "least_squares",
        ("linear", "strict_exogeneity"),
    ),
    Result(
        "classical_variance",
        "Classical variance",
        "Var(β̂ | X) = σ²(XᵀX)⁻¹",
        "The textbook formula is the estimate's exact variance.",
        "unbiased",
        ("spherical",),
    ),
    Result(
        "sigma_unbiased",
        "Unbiased error variance",
        "E[s² | X] = σ²",
        "The residual sum of squares over n − k is right on average for the error variance.",
        "unbiased",
        ("spherical",),
    ),
    Result(
        "gauss_markov",
        "Gauss–Markov",
        "best linear unbiased",
        "No other estimator that is linear in Y and unbiased has a smaller variance.",
        "unbiased",
        ("spherical",),
    ),
    Result(
        "exact_inference",
        "Exact inference",
        "t and F tests at any n",
        "The classical t and F statistics have exactly their tabulated distributions.",
        "gauss_markov",
        ("normal",),
    ),
    Result(
        "identified",
        "Identified",
        "β = E[XᵢXᵢᵀ]⁻¹ E[XᵢYᵢ]",
        "The joint distribution of what is observed determines β.",
        None,
        ("linear", "population_rank", "orthogonality"),
    ),
    Result(
        "consistent",
        "Consistent",
        "β̂ → β in probability",
        "As the sample grows, the estimate settles on β.",
        "identified",
        ("random_sample",),
    ),
    Result(
        "asymptotically_normal",
        "Asymptotically normal",
        "with the sandwich variance",
        "In large samples the estimate is near normal, and robust standard errors are valid.",
        "consistent",
        ("fourth_moments",),
    ),
    Result(
        "classical_se_asymptotic",
        "Classical errors valid",
        "in large samples",
        "The sandwich reduces to the classical variance, without normal errors.",
        "asymptotically_normal",
        ("mean_independence", "spherical"),
    ),
    Result(
        "iv_consistent",
        "IV is consistent",
        "β̂ → β in probability",
        "As the sample grows, the estimate settles on β. It is not unbiased.",
        None,
        ("linear", "random_sample", "relevance", "valid_instruments"),
    ),
    Result(
        "iv_asymptotically_normal",
        "Asymptotically normal",
        "with the sandwich variance",
        "In large samples the estimate is near normal, and robust standard errors are valid.",
        "iv_consistent",
        ("fourth_moments",),
    ),
    Result(
        "iv_classical_se",
        "Classical errors valid",
        "in large samples",
        "The sandwich reduces to σ² times the inverse cross-product of the first-stage fits.",
        "iv_asymptotically_normal",
        ("iv_homoskedastic",),
    ),
    Result(
        "quantile_consistent",
        "Consistent",
        "β̂(τ) → β(τ) in probability",
        "As the sample grows, the estimate settles on the conditional quantile's coefficients.",
        None,
        ("linear_quantile", "random_sample", "population_rank", "positive_density"),
    ),
    Result(
        "quantile_asymptotically_normal",
        "Asymptotically normal",
        "with the density sandwich",
        "In large samples the estimate is near normal, and the nid and ker errors are valid.",
        "quantile_consistent",
        ("fourth_moments",),
    ),
    Result(
        "quantile_classical_se",
        "The iid errors valid",
        "in large samples",
        "The sandwich reduces to a multiple of the regressors' inverse cross-product.",
        "quantile_asymptotically_normal",
        ("constant_density",),
    ),
)

ASSUMPTIONS: Mapping[str, Assumption] = MappingProxyType({a.name: a for a in _ASSUMPTIONS})
RESULTS: Mapping[str, Result] = MappingProxyType({r.name: r for r in _RESULTS})
IMPLICATIONS = (
    Implication(("strict_exogeneity",), "mean_independence"),
    Implication(("mean_independence",), "orthogonality"),
    Implication(("mean_independence", "random_sample"), "strict_exogeneity"),
)

# Each estimator's chains of results: a heading, and the result that starts the chain.
CHAINS: Mapping[str, tuple[tuple[str, str], ...]] = MappingProxyType(
    {
        "ols": (("In a sample of any size", "least_squares"), ("In large samples", "identified")),
        "iv": (("In large samples", "iv_consistent"),),
        "quantile": (("In large samples", "quantile_consistent"),),
    }
)

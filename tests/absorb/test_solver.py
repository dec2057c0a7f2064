import pickle
import subprocess
import sys

import numpy as np
import pytest
from absorb.effect_designs import basis, dummies, effect, panel, random_design

from betahat.absorb import Absorber, assembly, leverage, reduced
from betahat.absorb.layout import Layout
from betahat.absorb.tabulated import Tabulated
from betahat.errors import ConvergenceError, OptionError

KINDS = ["mixed", "ring", "chain", "nearby", "grid", "unequal"]


def solve(absorber, columns):
    solution = absorber.solve(absorber.sums(columns), absorber.norms(columns))
    return columns - absorber.fitted(solution.tables), solution


def force(monkeypatch, method, wide=None):
    """Make small designs take a path that is meant for large ones."""
    if method == "tables":
        return
    monkeypatch.setattr(Tabulated, "suits", lambda layout: False)
    if wide is not None:
        monkeypatch.setattr(Layout, "wide_count", lambda self: min(wide, len(self.rest)))
    if method == "dense":
        monkeypatch.setattr(reduced, "_OVERHEAD", 10**9)
        return
    monkeypatch.setattr(reduced.Blocks, "_dense", lambda self, budget: ())
    if method != "exact":
        monkeypatch.setattr(reduced.Blocks, "_exact", lambda self, effort: ())
    if method.startswith("approximate"):
        monkeypatch.setattr(reduced.Blocks, "_diagonal", lambda self: ())
    if method.endswith("rows"):
        assemble = assembly.assemble

        def sampled_only(self, *limits, sampled=False):
            return assemble(self, *limits, sampled=True) if sampled else None

        monkeypatch.setattr(assembly, "assemble", sampled_only)


@pytest.mark.parametrize(
    ("method", "wide"),
    [("tables", None), ("exact", 0)]
    + [
        (method, wide)
        for method in (
            "dense",
            "exact",
            "diagonal",
            "approximate",
            "diagonal rows",
            "approximate rows",
        )
        for wide in (1, 9)
    ],
)
def test_every_method_equals_explicit_dummies(monkeypatch, method, wide):
    force(monkeypatch, method, wide)
    for seed in range(14):
        effects, weights = random_design(seed)
        absorber, span = Absorber(effects, weights), basis(dummies(effects), weights)
        root = np.ones((len(span), 1)) if weights is None else np.sqrt(weights)[:, None]
        columns = np.random.default_rng(seed).normal(size=(len(span), 6))
        columns *= [1, 1e-30, 1e30, 0, 1, 1]
        columns[:, 4] = effects[0].codes * 0.1 - effects[1].codes ** 2  # absorbed
        netted, solution = solve(absorber, columns)
        expected = columns * root - span @ (span.T @ (columns * root))
        error, norms = np.linalg.norm(netted * root - expected, axis=0), absorber.norms(columns)
        assert (error <= solution.error + 1e-13 * norms).all(), seed
        assert (solution.error <= 1e-9 * norms).all(), seed
        np.testing.assert_allclose(absorber.leverage(), (span**2).sum(axis=1), atol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("years", [False, True])
@pytest.mark.parametrize("method", ["exact", "approximate"])
def test_large_graphs_recover_planted_effects_within_the_bound(monkeypatch, kind, years, method):
    force(monkeypatch, method)
    effects = [effect(ids) for ids in panel(kind, 7000)[: 2 + years]]
    random = np.random.default_rng(1)
    absorber = Absorber(effects, random.lognormal(size=56_000))
    rough = sum(random.normal(size=e.size)[e.codes] for e in effects)
    solved = effects[1 - absorber.largest].codes
    smooth = solved - solved.mean()  # the direction that thin links hide
    columns = np.column_stack([rough, smooth, rough + 1e-6 * smooth])
    netted, solution = solve(absorber, columns)
    assert (absorber.norms(netted) <= solution.error).all()
    assert (solution.error <= 1e-8 * absorber.norms(columns)).all()


def test_one_faint_link_between_two_well_mixed_markets_is_not_missed():
    worker, firm, _ = panel("mixed", 4000)
    worker, firm = np.r_[worker, worker + 4000], np.r_[firm, firm + 1000]
    market, firm[0] = (worker >= 4000) * 1.0, 1500
    weights = np.r_[1e-6, np.ones(len(worker) - 1)]
    absorber = Absorber([effect(worker), effect(firm)], weights)
    noise = np.random.default_rng(0).normal(size=2000)[firm]
    netted, solution = solve(absorber, np.c_[noise + (firm >= 1000) - market])
    assert absorber.norms(netted) <= solution.error < 1e-7


def test_refinement_reaches_variation_far_below_the_columns_size():
    effects = [effect(ids) for ids in panel("unequal", 7000)]
    absorber, random = Absorber(effects), np.random.default_rng(2)
    within, _ = solve(absorber, random.normal(size=(absorber.nobs, 1)))
    column = within + 1e6 * random.normal(size=(effects[1].size, 1))[effects[1].codes]
    netted, first = solve(absorber, column)
    second = absorber.solve(absorber.sums(netted), absorber.norms(netted), first)
    error = absorber.norms(column - absorber.fitted(second.tables) - within)
    assert error <= second.error < 1e-8 * absorber.norms(within) < first.error


def test_a_solver_that_runs_out_of_steps_raises(monkeypatch):
    force(monkeypatch, "diagonal")
    monkeypatch.setattr(reduced.Blocks, "_approximate", lambda *_, **__: ())
    worker, firm, _ = panel("chain", 2000)
    absorber = Absorber([effect(worker, name="worker"), effect(firm, name="firm")])
    with pytest.raises(ConvergenceError, match="'worker' and 'firm'"):
        solve(absorber, worker[:, None] * 1.0)


def test_collinearity_beyond_components_does_not_upset_the_iteration(monkeypatch):
    force(monkeypatch, "diagonal")
    random = np.random.default_rng(3)
    exporter, importer, year = np.indices((40, 40, 40)).reshape(3, -1)[
        :, random.random(64_000) < 0.9
    ]
    ids = exporter * 40 + year, importer * 40 + year, exporter * 40 + importer
    absorber = Absorber([effect(column) for column in ids], random.lognormal(0, 2, len(year)))
    planted = sum(random.normal(size=1600)[column] for column in ids)[:, None]
    netted, solution = solve(absorber, planted)
    assert absorber.norms(netted) <= solution.error < 1e-9 * absorber.norms(planted)


@pytest.mark.parametrize("kind", ["mixed", "ring"])
def test_threads_and_pickling_do_not_change_a_digit(monkeypatch, kind):
    absorber = Absorber([effect(ids) for ids in panel(kind, 40_000)])
    columns = np.random.default_rng(4).normal(size=(absorber.nobs, 5))
    monkeypatch.setenv("BETAHAT_THREADS", "1")
    alone, _ = solve(absorber, columns)
    monkeypatch.setenv("BETAHAT_THREADS", "3")
    np.testing.assert_array_equal(solve(pickle.loads(pickle.dumps(absorber)), columns)[0], alone)


@pytest.mark.parametrize("kind", KINDS)
def test_leverage_on_large_graphs_is_the_fit_to_a_unit_vector(kind):
    order = np.random.default_rng(5).permutation(56_000)
    absorber = Absorber([effect(ids[order]) for ids in panel(kind, 7000)])
    found, units = absorber.leverage(), np.eye(56_000, 4)
    np.testing.assert_allclose(found[:4], absorber.project(units).diagonal(), atol=1e-8)
    assert found.sum() == pytest.approx(absorber.rank, abs=1e-5)


def test_leverage_is_refused_past_its_limit_unless_links_are_thin(monkeypatch):
    monkeypatch.setattr(leverage, "MOST_LEVELS", 800)
    with pytest.raises(OptionError, match=r"1,750 levels.*limit is 800.*HC1"):
        Absorber([effect(ids) for ids in panel("mixed", 7000)[:2]]).leverage()
    chain = Absorber([effect(ids) for ids in panel("chain", 7000)[:2]])
    assert chain.leverage().sum() == pytest.approx(14_000)


@pytest.mark.parametrize(("offset", "unit"), [(1e12, 1), (0, 1e170), (0, 1e-170)])
def test_a_slope_keeps_its_digits_in_any_units(offset, unit):
    random = np.random.default_rng(6)
    firm, time = random.integers(0, 9, 200), random.integers(0, 50, 200) * 1.0
    columns = random.normal(size=(200, 2))
    plain, shifted = (
        Absorber([effect(firm, t)]).project(columns) for t in (time, time * unit + offset)
    )
    np.testing.assert_allclose(shifted, plain, atol=1e-12)


def test_small_designs_do_not_load_numba():
    script = (
        "import sys, numpy as np; from betahat.absorb import Absorber, Effect\n"
        "i = np.arange(900, dtype='int32')\n"
        "a = Absorber([Effect('a', i // 9, 100), Effect('b', i % 7, 7)])\n"
        "a.project(np.ones((900, 1))); a.leverage(); sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0

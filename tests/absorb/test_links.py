import numpy as np
import pytest
from absorb.effect_designs import dummies, effect, random_design

from betahat.absorb import Absorber, effect_values, effects, find_singletons, is_nested, links


@pytest.fixture(params=["numpy", "kernels"], autouse=True)
def path(request, monkeypatch):
    if request.param == "kernels":
        monkeypatch.setattr(effects, "KERNEL_ROWS", 1)
        monkeypatch.setattr(links, "KERNEL_ROWS", 1)


def fitted_values(absorber, column):
    solution = absorber.solve(absorber.sums(column[:, None]), absorber.norms(column[:, None]))
    return effect_values(absorber, solution, np.ones(1))


def codes(*columns):
    return [np.array(column, dtype=np.int32) for column in columns]


@pytest.mark.parametrize("seed", range(20))
def test_singletons_equal_removal_one_row_at_a_time(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(3, 40, random.integers(1, 6))
    columns = codes(*(random.integers(0, size, 90) for size in sizes))
    columns[0] = np.sort(columns[0]) if seed % 3 else columns[0]
    freq = random.choice([1.0, 1.0, 3.0], 90) if seed % 2 else None
    rows, weights = list(range(90)), np.ones(90) if freq is None else freq
    while lone := [i for i in rows if any(weights[rows] @ (c[rows] == c[i]) == 1 for c in columns)]:
        rows.remove(lone[0])
    keep = find_singletons(columns, sizes, freq)
    assert keep is None if len(rows) == 90 else np.flatnonzero(keep).tolist() == rows


@pytest.mark.parametrize("row", [0, 2, 4095, 4096, 4097, 9000])
def test_one_singleton_is_found_anywhere_in_sorted_codes(row):
    (column,) = codes(np.sign(np.arange(9001) - row) + 1)
    assert np.flatnonzero(~find_singletons([column], [3])).tolist() == [row]


def test_a_long_chain_of_singletons_unravels():
    row = np.arange(30_001)
    worker, firm = codes(np.r_[0, 0, 0, (row + 1) // 2], np.r_[0, 0, 0, row // 2 + 1])
    assert np.flatnonzero(find_singletons([worker, firm], [15_001, 15_002])).tolist() == [0, 1, 2]


@pytest.mark.parametrize("seed", range(20))
def test_the_rank_of_two_effects_is_exact(seed):
    two = [effect(e.codes) for e in random_design(seed)[0][:2]]
    assert Absorber(two).rank == np.linalg.matrix_rank(dummies(two))


def test_nested_effects_leave_the_clustered_count_but_slopes_stay():
    firm, year = np.divmod(np.arange(60), 5)
    (sector,) = codes(firm // 4)
    absorber = Absorber([effect(firm, year * 1.0), effect(year)])
    assert is_nested(absorber.effects[0].codes, 12, sector)
    assert absorber.rank == 12 + 4 + 12
    assert absorber.rank_outside([(sector, 3)]) == 5 + 12
    assert absorber.rank_outside([(sector, 3), (*codes(year), 5)]) == 1 + 12
    assert absorber.rank_outside([(*codes(np.arange(60) % 7), 7)]) == absorber.rank


@pytest.mark.parametrize("seed", range(20))
def test_values_add_up_to_the_fit_and_predict_just_what_is_identified(seed):
    design, weights = random_design(seed)
    random, absorber, explicit = (
        np.random.default_rng(seed),
        Absorber(design, weights),
        dummies(design),
    )
    truth = random.normal(size=explicit.shape[1])
    fitted = fitted_values(absorber, explicit @ truth)
    values = fitted.normalised()
    total = sum(
        intercepts[e.codes] + sum(np.nan_to_num(b)[e.codes] * x for b, x in zip(slopes, e.slopes))
        for e, intercepts, slopes in zip(design, values.intercepts, values.slopes)
    )
    np.testing.assert_allclose(total, explicit @ truth, atol=1e-8)

    new = [
        type(e)(
            "e", random.integers(0, e.size, 50), e.size, random.normal(size=(len(e.slopes), 50))
        )
        for e in design
    ]
    rows = dummies(new)
    identified = np.abs(rows - rows @ np.linalg.pinv(explicit, 1e-11) @ explicit).max(axis=1) < 1e-7
    predicted = fitted.portable().predict([e.codes for e in new], [e.slopes for e in new])
    np.testing.assert_allclose(predicted, np.where(identified, rows @ truth, np.nan), atol=1e-6)


def test_later_effects_are_zero_at_the_first_level_of_each_component():
    worker, firm = np.array([[0, 0, 1, 1, 2, 2, 3, 3], [0, 1, 0, 1, 2, 3, 3, 2]])
    fitted = fitted_values(Absorber([effect(worker), effect(firm)]), 10.0 * worker + firm + 1)
    values = fitted.normalised()
    np.testing.assert_allclose(values.intercepts[0], [1, 11, 23, 33])
    np.testing.assert_allclose(values.intercepts[1], [0, 1, 0, 1], atol=1e-12)
    assert [labels.tolist() for labels in values.components] == [[0, 0, 1, 1]] * 2
    assert values.unique
    predicted = fitted.predict(codes([0, 0, -1], [1, 2, 0]), [(), ()])
    np.testing.assert_allclose(predicted, [2, np.nan, np.nan])


def test_age_year_and_cohort_have_no_unique_values():
    age, year = np.divmod(np.arange(120) // 2, 6)
    absorber = Absorber([effect(age), effect(year), effect(year - age)])
    assert not fitted_values(absorber, np.sin(np.arange(120))).normalised().unique

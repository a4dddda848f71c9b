"""Summaries of two fits to the same data. All draws and observations are simulated."""

import numpy as np
import pytest
from arviz_base import from_dict
from scipy import stats

import pymc_compat as pc
from pymc_compat.measures.verdicts import classify_differences, mark_unequal_distributions

MEASUREMENTS = np.random.default_rng(0).normal(size=30)
OUTCOMES = np.random.default_rng(0).integers(2, size=60)
NORMAL_SCORES = stats.norm.ppf(np.arange(1, 31) / 31)


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


def build_fit(draws, observed, name="y"):
    return from_dict({"posterior": {"theta": draws}, "observed_data": {name: np.array(observed)}})


def test_a_mean_field_fit_is_found_five_times_too_narrow(rng):
    exact = rng.multivariate_normal([0, 0], [[1, 0.98], [0.98, 1]], (4, 1000))
    mean_field = rng.normal(0, 0.2, (1, 4000, 2))
    table = pc.summary(*(build_fit(fit, MEASUREMENTS) for fit in (exact, mean_field)), joint=True)
    assert table.attrs["same_data"]
    assert (table["compat_expected"] == 100).all()
    assert table[["conflict_p", "mcse_conflict_p"]].isna().all(axis=None)
    rows = table.drop("joint")
    assert ((rows["sd_ratio"] - 0.2).abs() < 4 * rows["mcse_sd_ratio"]).all()
    assert classify_differences(rows)["sd_ratio"].all()
    assert "Beyond Monte Carlo error, the SD is 0." in repr(table)
    assert "conflict" not in repr(table)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (MEASUREMENTS, MEASUREMENTS.astype(np.float32), True),
        (OUTCOMES, OUTCOMES, True),
        ([28, 8, -3, 7, -1, 1, 18, 12], [28.0, 8, -3, 7, -1, 1, 18, 12], True),
        ([0.372815], [0.372815], True),
        ([np.nan, *MEASUREMENTS], [np.nan, *MEASUREMENTS], True),
        (MEASUREMENTS, MEASUREMENTS[1:], False),
        (MEASUREMENTS, [0, *MEASUREMENTS[1:]], False),
        (1e9 + MEASUREMENTS, 1e9 + MEASUREMENTS[::-1], False),
        (MEASUREMENTS, np.sort(MEASUREMENTS).astype(np.float32), True),
        (OUTCOMES, np.sort(OUTCOMES), False),
        (NORMAL_SCORES, NORMAL_SCORES[::-1], False),
        ([1, 0, 0] * 40, [1, 0, 0] * 40, False),
        ([np.nan], [np.nan], False),
        ([12], [12], False),
        ([0.5], [0.5], False),
        ([0, 1, 3, 14], [0, 1, 3, 14], False),
        ([0] * 300, [0] * 300, False),
        ([1] * 8 + [0] * 92, [1] * 8 + [0] * 92, False),
    ],
)
def test_which_observations_count_as_the_same_data(first, second, expected):
    reference, other = np.random.default_rng(0).normal(size=(2, 2, 300))
    table = pc.summary(build_fit(reference, first), build_fit(other, second, name="outcome"))
    assert table.attrs["same_data"] is expected
    assert table["conflict_p"].isna().item() == expected


def test_the_argument_overrides_the_observations(rng):
    draws = rng.normal(size=(2, 4, 250))
    same, few = ([build_fit(side, observed) for side in draws] for observed in (MEASUREMENTS, [3]))
    assert pc.summary(*same, same_data=False)["conflict_p"].item() > 0.5
    assert "pass same_data=True" in " ".join(repr(pc.summary(*few)).split())
    assert pc.summary(*few, same_data=True)["compat_expected"].item() == 100
    assert not pc.summary(same[0], pooled=same[1]).attrs["same_data"]
    assert pc.summary(same[0], pooled=same[1], same_data=True)["compat_expected"].item() == 100


def test_two_runs_of_one_sampler_seldom_differ_and_a_small_shift_is_found(rng):
    reference, other = rng.gamma(3, size=(2, 4, 500, 200))
    table = pc.summary(reference, other, same_data=True)
    families = (classify_differences(table.iloc[start : start + 4]) for start in range(0, 200, 4))
    # At a level of 0.1%, more than 1 of 50 has probability 0.001.
    assert sum(family[["shift", "sd_ratio"]].any(axis=None) for family in families) <= 1
    assert not mark_unequal_distributions(table).any()
    shifted = pc.summary(reference[..., :3], other[..., :3] + [0, 0, 0.5], same_data=True)
    assert classify_differences(shifted).loc["x[2]", "shift"]
    assert "reference SDs for x[2]" in " ".join(repr(shifted).split())


@pytest.mark.parametrize(("same_data", "message"), [("yes", "'auto', True"), (True, "second fit")])
def test_invalid_same_data_is_rejected(same_data, message):
    with pytest.raises(pc.InputError, match=message):
        pc.summary(np.arange(10.0), same_data=same_data)


def test_two_runs_without_a_finite_variance_are_not_said_to_differ(rng):
    table = pc.summary(*rng.standard_cauchy((2, 4, 1000, 40)), same_data=True)
    assert not classify_differences(table)[["shift", "sd_ratio"]].any(axis=None)
    assert "~ A few extreme draws dominate the SD" in repr(table)


def test_observations_split_over_two_variables_are_the_same_data(rng):
    reference, other = rng.normal(size=(2, 2, 300))
    observed = {"treated": MEASUREMENTS[::2], "control": MEASUREMENTS[1::2]}
    split_fit = from_dict({"posterior": {"theta": other}, "observed_data": observed})
    assert pc.summary(build_fit(reference, MEASUREMENTS), split_fit).attrs["same_data"]


def test_a_difference_in_shape_is_stated_although_the_moments_agree(rng):
    skewed = rng.exponential(size=(4, 1000)) - 1
    table = pc.summary(rng.normal(size=(4, 1000)), skewed, same_data=True)
    assert "The distributions differ for x:" in repr(table)
    assert "distributions differ" not in repr(pc.summary(*[stats.gamma(2)] * 2, same_data=True))


def test_a_difference_in_correlation_is_stated_for_the_joint_row(rng):
    correlated = rng.multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], (4, 500))
    table = pc.summary(correlated, rng.normal(size=(4, 500, 2)), same_data=True, joint=True)
    assert "The distributions differ for joint:" in repr(table)

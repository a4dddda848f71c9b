"""`PowerSweep.find_tipping_point` against closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import pymc_compat as pc


def compute_exact_probability(a0, threshold):
    """Return P(mu > threshold), for a current estimate of 0 ± 1 and a historical one of 3 ± 0.5."""
    precision = 1 + 4 * a0
    return stats.norm.sf(threshold, 12 * a0 / precision, precision**-0.5)


def find_exact_tipping_point(threshold, level):
    return optimize.brentq(lambda a0: compute_exact_probability(a0, threshold) - level, 0, 1)


def run_sweep(seed, a0=None):
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Normal("current", mu, 1, observed=0.0)
        pm.Normal("historical", mu, 0.5, observed=3.0)
        pm.Normal("other_current", pm.Flat("other"), 0.01, observed=1.0)
    return pc.power_sweep(model, "historical", a0, random_seed=seed, progressbar=False)


@pytest.fixture(scope="module")
def sweep(seed_offset):
    return run_sweep(seed_offset)


@pytest.mark.parametrize(
    ("decision", "threshold", "level", "is_met"),
    [
        ("P(mu > 0) > 0.975", 0, 0.975, True),
        ("P(mu - other < 0.5) >= 0.6", 1.5, 0.4, False),
        ("P(mu > 0) > 0.6 and P(mu > 1) > 0.9", 1, 0.9, True),
    ],
)
def test_range_contains_the_exact_tipping_point(sweep, decision, threshold, level, is_met):
    result = sweep.find_tipping_point(decision)
    lower, upper = result.a0_range
    assert lower < find_exact_tipping_point(threshold, level) < upper
    assert lower < float(result) < upper < lower + 0.08
    assert result.changes == ((result.a0, result.a0_range, is_met),)
    table = result.table
    assert (table["decision"] == ((table.index >= result.a0) == is_met)).all()
    assert (table["is_certain"] == ((table.index <= lower) | (table.index >= upper))).all()


def test_table_matches_the_closed_form_and_the_summary(sweep):
    table = sweep.find_tipping_point("P(mu > 1) > 0.9").table
    errors = table["probability"] - compute_exact_probability(sweep.a0, 1)
    assert (abs(errors) < 4 * table["mcse_probability"]).all()
    columns = ["mean", "sd", "eti89_lb", "eti89_ub"]
    np.testing.assert_allclose(table[columns], sweep.summary().loc["mu", columns], atol=1e-9)


def test_every_change_is_reported(sweep):
    result = sweep.find_tipping_point("P(0.5 < mu < 2) > 0.5")
    assert [change.is_met for change in result.changes] == [True, False]
    for change in result.changes:
        lower, upper = (
            compute_exact_probability(a0, 0.5) - compute_exact_probability(a0, 2) - 0.5
            for a0 in change.a0_range
        )
        assert lower * upper < 0
    assert "It changes again" in repr(result)


def test_constant_decision_has_no_tipping_point(sweep):
    result = sweep.find_tipping_point("P(mu > -5) > 0.9")
    assert np.isnan([result.a0, *result.a0_range]).all()
    assert "is met at every weight from 0 to 1" in repr(result)
    assert "is not met at any weight" in repr(sweep.find_tipping_point("P(mu < -5) > 0.9"))


def test_uncertain_decision_has_a_range_without_a_tipping_point(sweep):
    table = sweep.find_tipping_point("P(mu > 2) > 0.5").table
    level = table["probability"].iloc[-1] + table["mcse_probability"].iloc[-1]
    result = sweep.find_tipping_point(f"P(mu > 2) > {level}")
    assert np.isnan(result.a0)
    assert 0.9 < result.a0_range[0] < result.a0_range[1] == 1


def test_coarse_sweep_brackets_the_tipping_point(seed_offset):
    result = run_sweep(seed_offset, [0, 1]).find_tipping_point("P(mu > 0) > 0.975")
    assert result.table.index.tolist() == [0, 1]
    assert result.a0_range[0] < find_exact_tipping_point(0, 0.975) < result.a0_range[1]


def test_unknown_name_is_refused(sweep):
    with pytest.raises(pc.InputError, match="names 'nu'"):
        sweep.find_tipping_point("P(nu > 0) > 0.9")

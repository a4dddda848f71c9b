"""Verdicts on conflict: their rules, their level, and fits that fail their checks."""

import numpy as np
import pandas as pd
import pytest
from arviz_base import from_dict
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_compat as pc
from benchmarks.verdicts import Binomial, LogitNormal, Setting, estimate_rates
from pymc_compat.measures.verdicts import Verdict, classify_conflicts, reject_by_holm


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


def sample_jeffreys(rng, events, trials):
    return rng.beta(events + 0.5, trials - events + 0.5, (4, 1000))


def build_fit(draws, divergent_count=0, name="diverging"):
    flags = np.arange(draws.size).reshape(draws.shape) < divergent_count
    return from_dict({"posterior": {"x": draws}, "sample_stats": {name: flags}})


@pytest.mark.parametrize(
    ("p_value", "mcse", "expected"),
    [
        (0.005, 0.001, Verdict.CONFLICT),
        (0.009, 0.001, Verdict.BORDERLINE),
        (0.011, 0.001, Verdict.BORDERLINE),
        (0.0144, 0.0027, Verdict.BORDERLINE),
        (0.011, 0, Verdict.NO_CONFLICT),
        (0.02, 0.001, Verdict.NO_CONFLICT),
        (0, 0, Verdict.CONFLICT),
        (0, 0.01, Verdict.BORDERLINE),
        (np.nan, np.nan, Verdict.UNTESTED),
    ],
)
def test_verdict_on_one_of_five_parameters(p_value, mcse, expected):
    table = pd.DataFrame(
        {"conflict_p": [p_value] + [0.5] * 4, "mcse_conflict_p": mcse, "diagnosis": ""}
    )
    assert classify_conflicts(table).tolist() == [expected] + [Verdict.NO_CONFLICT] * 4


@given(st.lists(st.floats(0, 0.1), min_size=1, max_size=6))
def test_holm_rejects_by_its_adjusted_p_values(p_values):
    ascending = np.sort(p_values)
    adjusted = np.maximum.accumulate(ascending * np.arange(len(ascending), 0, -1))
    is_rejected = reject_by_holm(np.array([np.nan, *p_values]), 0.05)
    assert not is_rejected[0]
    assert sorted(np.compress(is_rejected[1:], p_values)) == list(ascending[adjusted < 0.05])


def test_no_events_in_the_reference_is_no_conflict_with_a_low_pooled_rate(rng):
    reference = sample_jeffreys(rng, 0, 100)
    nested = pc.summary(reference, pooled=sample_jeffreys(rng, 8, 500))
    independent = pc.summary(reference, sample_jeffreys(rng, 8, 400)).iloc[0]
    assert independent["conflict_p"] == pytest.approx(0.107, abs=4 * independent["mcse_conflict_p"])
    fisher_p = stats.fisher_exact([[0, 100], [8, 392]]).pvalue
    assert independent["conflict_p"] < nested["conflict_p"].item() < fisher_p
    assert "no conflict" in repr(nested)


def test_a_real_difference_in_rare_events_is_a_conflict(rng):
    table = pc.summary(sample_jeffreys(rng, 0, 100), pooled=sample_jeffreys(rng, 60, 500))
    assert classify_conflicts(table).item() == Verdict.CONFLICT


@pytest.mark.parametrize(("first_events", "outlier"), [(0, ""), (16, "A")])
def test_an_outlier_among_rare_event_studies(rng, first_events, outlier):
    events = zip("ABCDEFGH", (first_events, 3, 2, 4, 5, 3, 4, 2), strict=True)
    result = pc.compare_studies({name: sample_jeffreys(rng, count, 300) for name, count in events})
    assert result.overall["outlier"].item() == outlier
    assert result.overall["verdict"].item() == ("outlier" if outlier else "no conflict")


def test_a_conflict_that_rests_on_half_an_event_is_borderline():
    # Uniform priors, 1 of 20 against 14 of 2,000. Fisher's exact test gives 0.14.
    table = pc.summary(stats.beta(2, 20), stats.beta(15, 1987))
    assert table["conflict_p"].item() < 0.05
    assert classify_conflicts(table).item() == Verdict.BORDERLINE


@pytest.mark.parametrize(
    "setting",
    [
        Setting("pair", LogitNormal(0.01, 10), (100, 400), 0),
        Setting("studies", Binomial(0.01), [300] * 4, 0),
    ],
    ids=lambda setting: setting.name,
)
def test_agreeing_rare_event_studies_are_seldom_said_to_conflict(setting, seed_offset):
    rates = estimate_rates(setting, 0, 300, seed_offset)
    assert (rates.filter(regex="conflict$") <= 6).all()


@pytest.mark.parametrize("name", ["diverging", "divergent__"])
@pytest.mark.parametrize(("divergent_count", "has_failed"), [(3, False), (1200, True)])
def test_divergences_are_diagnosed_and_many_allow_no_verdict(
    rng, name, divergent_count, has_failed
):
    reference, other = rng.normal(size=(2, 4, 1000))
    fits = {"a": build_fit(reference), "b": build_fit(other, divergent_count, name)}
    table = pc.summary(*fits.values(), joint=True)
    assert table["diagnosis"].str.contains(f"divergences ({divergent_count})", regex=False).all()
    assert table["conflict_p"].isna().tolist() == [has_failed] * 2
    assert ("no verdict on x, joint" in repr(table)) == has_failed
    overall = pc.compare_studies(fits).overall.iloc[0]
    assert overall["verdict"] == ("failed checks" if has_failed else "no conflict")
    assert np.isnan(overall["Q_p"]) == has_failed


def test_divergences_in_an_unselected_chain_do_not_count(rng):
    reference, other = rng.normal(size=(2, 4, 1000))
    table = pc.summary(build_fit(reference), build_fit(other, 900), coords={"chain": [1, 2, 3]})
    assert table["diagnosis"].item() == ""


def test_chains_in_different_modes_allow_no_verdict(rng):
    unmixed = rng.normal([[0], [0], [0], [3]], 1, (4, 1000))
    reference, other = rng.normal(size=(2, 4, 1000))
    assert classify_conflicts(pc.summary(reference, unmixed)).item() == Verdict.FAILED
    # The conflict of two converged fits does not depend on the pooled one.
    table = pc.summary(reference, other, pooled=unmixed)
    assert classify_conflicts(table).item() == Verdict.NO_CONFLICT


def test_the_joint_row_of_rare_events_is_no_conflict(rng):
    reference, pooled = (
        {name: sample_jeffreys(rng, *counts) for name in ("first", "second")}
        for counts in ((0, 100), (8, 500))
    )
    row = pc.summary(reference, pooled=pooled, joint=True).loc["joint"]
    assert row["conflict_p"] > 0.05 + 2 * row["mcse_conflict_p"]


@pytest.mark.parametrize(("role", "shift_variance"), [("other", 1.36), ("pooled", 0.64)])
def test_the_joint_conflict_p_is_within_its_error(rng, role, shift_variance):
    cholesky_factor, shift = np.array([[1, 0], [0.999, 0.045]]), np.array([1.5, -1])
    reference, second = rng.normal(size=(2, 4, 1000, 2))
    fits = {"reference": reference, role: shift + 0.6 * second}
    table = pc.summary(**{key: fit @ cholesky_factor.T for key, fit in fits.items()}, joint=True)
    p_value, mcse = table.loc["joint", ["conflict_p", "mcse_conflict_p"]]
    assert p_value == pytest.approx(stats.chi2.sf(shift @ shift / shift_variance, 2), abs=4 * mcse)
    assert mcse < 0.025


@pytest.mark.parametrize("shift", [5, 50, 1e9, 1e13])
@pytest.mark.parametrize(("role", "sd"), [("other", 1), ("pooled", 0.5), ("pooled", 0.9)])
def test_a_shift_beyond_all_draws_is_a_conflict(rng, role, sd, shift):
    reference, second = rng.normal(size=(2, 4, 1000))
    table = pc.summary(reference, **{role: shift + sd * second})
    assert classify_conflicts(table).item() == Verdict.CONFLICT


def test_a_rounded_table_has_no_verdict(tmp_path):
    table = pc.summary(stats.norm(0, 1), stats.norm(2.8, 1))  # conflict_p is 0.048.
    assert "conflict on x" in repr(table)
    rounded = table.round(2)
    assert rounded["conflict_p"].item() == 0.05
    assert "5% level" not in repr(rounded)
    with pytest.raises(pc.InputError, match="unrounded"):
        pc.report(rounded, tmp_path / "out.html")


def test_a_parameter_labelled_joint_is_rejected_with_a_joint_row(rng):
    fit = {name: rng.normal(size=(2, 200)) for name in ("joint", "slope")}
    with pytest.raises(pc.InputError, match="a parameter has that label"):
        pc.summary(fit, fit, joint=True)
    assert list(pc.summary(fit, fit, joint=True, rename={"joint": "knee"}).index) == [
        "knee",
        "slope",
        "joint",
    ]

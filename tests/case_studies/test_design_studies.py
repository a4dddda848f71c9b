"""The three studies of test information, with fewer repetitions than they publish."""

import numpy as np
import pytest
from scipy import special, stats

from case_studies import light_curves, link_functions, sequential_design
from case_studies.runner import run_study


def run_and_tabulate(name, output_directory):
    return (
        run_study(name, output_directory)
        .comparison()
        .set_index(["table", "row", "column"])
        .sort_index()
    )


def test_designing_for_the_test_has_more_power_than_d_optimality(tmp_path, monkeypatch):
    monkeypatch.setattr(sequential_design, "N_FIRST_STAGES", 15)
    gain = run_and_tabulate("sequential_design", tmp_path).loc["gain_over_d"]
    for setting in ("parabola", "high curvature", "standard curvature"):
        row = gain.loc[f"{setting},free", "posterior-prior"]
        assert row["computed"] > 2 * row["mcse"]


def test_power_of_a_normal_shift_matches_the_closed_form(seed_offset):
    rng = np.random.default_rng(seed_offset + 1)
    log_bf01 = rng.normal(-2, 2, (200, 200))  # a shift of two SDs, under H1
    terms = sequential_design.compute_power_terms(log_bf01)
    exact = stats.norm.sf(stats.norm.isf(0.05) - 2)
    assert terms.mean() == pytest.approx(exact, abs=4 * stats.sem(terms))


def compute_outcome_probabilities(inverse_link, mean, doses):
    """Enumerate the responders of three groups, with the prior integrated by quadrature."""
    nodes, weights = special.roots_hermitenorm(50)
    intercept, slope = np.meshgrid(mean[0] + 0.4 * nodes, mean[1] + 0.15 * nodes)
    counts = np.arange(link_functions.GROUP_SIZE + 1)[:, None]
    a, b, c = (
        stats.binom.pmf(counts, counts[-1], inverse_link(intercept + slope * dose).ravel())
        for dose in doses
    )
    return (a[:, None] * b * np.outer(weights, weights).ravel()) @ c.T / weights.sum() ** 2


def test_link_information_matches_enumeration(tmp_path, monkeypatch):
    monkeypatch.setattr(link_functions, "DOSES", np.array([-3.0, 1, 3]))
    table = run_and_tabulate("link_functions", tmp_path).loc["links"]
    for plan, doses in {"even": [-3, 0, 3], "central": [-1, 0, 1]}.items():
        f0 = compute_outcome_probabilities(special.expit, [0, 1], doses)
        f1 = compute_outcome_probabilities(
            lambda eta: -np.expm1(-np.exp(eta)), [-0.37, 0.72], doses
        )
        row = table.loc[plan, "posterior_prior_ratio"]
        exact = 1 - 2 * (f0 * f1 / (f0 + f1)).sum()
        assert row["computed"] == pytest.approx(exact, abs=4 * row["mcse"])
        assert table.loc[plan, "efficiency"]["computed"] < 1


def test_scheduled_observations_raise_the_true_class_probability(tmp_path, monkeypatch):
    monkeypatch.setattr(light_curves, "N_STARS", 9)
    monkeypatch.setattr(light_curves, "N_CATALOGUE", 6)
    row = run_and_tabulate("light_curves", tmp_path).loc["gain", "follow_ups=3", "scheduled"]
    assert row["computed"] > row["mcse"]
    assert row["note"] == "simulated curves"

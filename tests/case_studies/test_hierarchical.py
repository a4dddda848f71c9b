import numpy as np
from scipy import stats

import pymc_compat as pc
from case_studies.hierarchical import PRIORS, simulate_studies
from case_studies.output import KEYS
from case_studies.runner import run_study


def sample_mu_directly(studies, tau):
    """Draw mu directly: tau from a grid of its marginal posterior, then mu from its normal."""
    weights = 1 / (tau[:, None] ** 2 + studies["se"].to_numpy() ** 2)
    estimates = studies["estimate"].to_numpy()
    precision = weights.sum(axis=1) + PRIORS["prior_sd"] ** -2
    mean = weights @ estimates / precision
    log_mass = (np.log(weights).sum(axis=1) - np.log(precision)) / 2
    log_mass += (precision * mean**2 - weights @ estimates**2) / 2
    mass = np.exp(log_mass) * stats.halfnorm.pdf(tau, scale=PRIORS["tau_scale"])
    rng = np.random.default_rng(len(studies) + len(tau))
    chosen = rng.choice(len(tau), 400_000, p=mass / mass.sum())
    return rng.normal(mean[chosen], precision[chosen] ** -0.5)


def test_measures_match_those_of_direct_draws(tmp_path):
    cells = run_study("hierarchical", tmp_path).comparison().set_index(KEYS)
    studies, grid = simulate_studies(), np.arange(0.001, 3, 0.002)
    seven = sample_mu_directly(studies[:7], grid)
    for row, direct in {
        "M_10, hierarchical with common": pc.compatibility(
            seven, sample_mu_directly(studies[:7], np.zeros(1))
        ),
        "I_10 from adding study H": pc.information_gain(seven, sample_mu_directly(studies, grid)),
    }.items():
        cell = cells.loc["section5.3", row, "mu"]
        assert abs(cell["computed"] - direct.value) < 4 * np.hypot(cell["mcse"], direct.mcse)

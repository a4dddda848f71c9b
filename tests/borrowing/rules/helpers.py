"""Models with closed-form posteriors, and shortcuts for applying rules to them."""

import numpy as np
import pymc as pm
from scipy import special

import pymc_compat as pc
from pymc_compat.backend.data_roles import assign_data_roles
from pymc_compat.backend.weighted_model.model import get_weighted_model
from pymc_compat.borrowing.rules.problem import BorrowingProblem, GainSettings, create_trials
from pymc_compat.borrowing.scalars import get_scalar_index

CURRENT_SIZE, HISTORICAL_SIZE, HISTORICAL_EVENTS = 40, 200, 60


def build_binomial_model(events=13, prior=1.0):
    with pm.Model() as model:
        rate = pm.Beta("rate", prior, prior)
        pm.Binomial("current", CURRENT_SIZE, rate, observed=events)
        pm.Binomial("historical", HISTORICAL_SIZE, rate, observed=HISTORICAL_EVENTS)
    return model


def compute_binomial_means(events, a0, prior_probabilities):
    """Return the exact posterior means of the rate and of a0, for a discrete prior of a0."""
    events = np.asarray(events)[..., None]
    a, b = 1 + HISTORICAL_EVENTS * a0, 1 + (HISTORICAL_SIZE - HISTORICAL_EVENTS) * a0
    log_evidence = special.betaln(a + events, b + CURRENT_SIZE - events) - special.betaln(a, b)
    probabilities = special.softmax(log_evidence + np.log(prior_probabilities), axis=-1)
    return np.vecdot(probabilities, (a + events) / (a + b + CURRENT_SIZE)), probabilities @ a0


def sample(model, rule, seed, historical="historical", **options):
    return pc.sample_posterior(
        model, historical, rule, random_seed=seed, progressbar=False, **options
    )


def assert_mean(draws, expected, rounding=0.0):
    """Require the mean within 4 MCSE at an ESS of half the draws."""
    tolerance = 4 * float(draws.std()) / (draws.size / 2) ** 0.5
    np.testing.assert_allclose(float(draws.mean()), expected, rtol=0, atol=tolerance + rounding)


def create_problem(model, data, seed, historical="historical"):
    """Return a problem and its trials. `data` has one row per trial, or one row for all."""
    roles = assign_data_roles(model, historical)
    weighted = get_weighted_model(model, roles.build_groups(by_study=True))
    trials = create_trials(weighted, max(map(len, data.values())), data)
    index = get_scalar_index(weighted)
    gain = GainSettings(index.get_quantity(next(iter(index.locations)), ""), np.full(10, 0.1), 0.1)
    pilots = trials[:: -(-len(trials) // 4)]
    return BorrowingProblem(weighted, roles, pilots, seed, gain=gain), trials


def collect_estimates(blocks, name):
    """Return each trial's posterior mean of `name`, its MCSE, a0 and its MCSE; NaN if failed."""
    rows = {}
    for block in blocks:
        values = np.full((4, len(block)), np.nan)
        if not block.failed:
            values[:2] = block.estimate_means(block.compute_variables([name])[name])
            values[2:] = block.a0, block.mcse_a0
        assert rows.keys().isdisjoint(block.indices)
        rows |= zip(block.indices, values.T, strict=True)
    return np.transpose([rows[index] for index in range(len(rows))])

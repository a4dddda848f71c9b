"""The beta-binomial design that the tests of `operating_characteristics` share."""

from scipy import stats

import pymc_compat as pc

CURRENT_SIZE, HISTORICAL_SIZE, HISTORICAL_EVENTS = 20, 60, 24
DECISION = "P(rate > 0.3) > 0.95"


def run_trials(model, scenarios=({"rate": 0.3},), decision=DECISION, **options):
    options = {"random_seed": 0, "progressbar": False, "rules": [0.5], "n_trials": 5} | options
    return pc.operating_characteristics(model, "historical", scenarios, decision, **options)


def assert_within_mcse(row, exact):
    for name, value in exact.items():
        assert abs(row[name] - value) <= 4 * row[f"mcse_{name}"], name


def get_exact_posterior(events, a0):
    return stats.beta(
        1 + events + a0 * HISTORICAL_EVENTS,
        1 + CURRENT_SIZE - events + a0 * (HISTORICAL_SIZE - HISTORICAL_EVENTS),
    )

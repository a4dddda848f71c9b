"""The binomial likelihood, for whole or fractional counts."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_compat._typing import FloatArray


def add_binomial_likelihood(
    name: str, events: FloatArray, trials: FloatArray, log_odds: Any, dims: str
) -> None:
    """Add an observed variable to the model in context. Fractional counts cannot be simulated."""
    if not (np.r_[events, trials] % 1).any():
        pm.Binomial(
            name, trials.astype(int), logit_p=log_odds, observed=events.astype(int), dims=dims
        )
    else:
        pm.CustomDist(name, trials, log_odds, logp=_compute_logp, observed=events, dims=dims)


def compute_log_binomial_coefficient(trials: Any, events: Any) -> pt.TensorVariable:
    """Return the log of `trials` choose `events`."""
    return pt.gammaln(trials + 1) - pt.gammaln(events + 1) - pt.gammaln(trials - events + 1)


def _compute_logp(events: Any, trials: Any, log_odds: Any) -> pt.TensorVariable:
    log_kernel = -events * pt.softplus(-log_odds) - (trials - events) * pt.softplus(log_odds)
    return compute_log_binomial_coefficient(trials, events) + log_kernel

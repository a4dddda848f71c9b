"""Infer an unconstraining transform from draws, for parameters whose bounds are not declared."""

import numpy as np
from scipy.special import expit, log_expit, logit

from pymc_compat._typing import FloatArray
from pymc_compat.backend.kernel.log_kernel import UnconstrainingTransform

# Gain in mean log likelihood, under a normal fit, that a transform needs over the identity. A
# heuristic, which keeps sampling noise from transforming a column that is far from its bound.
_MIN_LOG_LIKELIHOOD_GAIN = 0.003
# exp overflows float64 above 709.
_MAX_EXPONENT = 700


def infer_unconstraining_transform(draws: FloatArray) -> UnconstrainingTransform:
    """Choose the identity, log or logit for each column, by the likelihood of a normal fit."""
    with np.errstate(all="ignore"):
        log_draws = np.log(draws)
        mean_log_likelihoods = [
            _MIN_LOG_LIKELIHOOD_GAIN - np.log(draws.std(axis=0)),
            -np.log(log_draws.std(axis=0)) - log_draws.mean(axis=0),
            -np.log(logit(draws).std(axis=0)) - (log_draws + np.log1p(-draws)).mean(axis=0),
        ]
    best_index = np.nan_to_num(mean_log_likelihoods, nan=-np.inf, posinf=-np.inf).argmax(axis=0)
    uses_log, uses_logit = best_index == 1, best_index == 2

    def to_unconstrained(constrained: FloatArray) -> FloatArray:
        unconstrained = constrained.copy()
        with np.errstate(all="ignore"):
            unconstrained[:, uses_log] = np.log(constrained[:, uses_log])
            unconstrained[:, uses_logit] = logit(constrained[:, uses_logit])
        return unconstrained

    def to_constrained(unconstrained: FloatArray) -> tuple[FloatArray, FloatArray]:
        log_values, log_odds = unconstrained[:, uses_log], unconstrained[:, uses_logit]
        constrained = unconstrained.copy()
        constrained[:, uses_log] = np.exp(log_values.clip(max=_MAX_EXPONENT))
        constrained[:, uses_logit] = expit(log_odds)
        log_jacobian = log_values.sum(axis=1) + (2 * log_expit(log_odds) - log_odds).sum(axis=1)
        return constrained, log_jacobian

    return UnconstrainingTransform(to_unconstrained, to_constrained)

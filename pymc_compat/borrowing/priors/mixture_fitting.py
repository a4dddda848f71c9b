"""Approximate the distribution of draws by a conjugate mixture."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray
from pymc_compat._validation import validate_choice, validate_integer
from pymc_compat.borrowing.priors.families import FAMILIES, ConjugateFamily
from pymc_compat.borrowing.priors.mixture import FamilyName, MixturePrior
from pymc_compat.errors import InputError
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.numerics.montecarlo.importance_weights import (
    compute_importance_ess,
    normalize_log_weights,
)

DEFAULT_MAX_COMPONENTS, MAX_COMPONENTS = 4, 10
# Fewer draws cannot determine the tails, which are the reason to fit a mixture.
MIN_DRAWS = 100
# Log likelihood that one more component must add: 3 parameters, at 3 each. That is three times
# Akaike's penalty, since MCMC draws are autocorrelated.
COMPONENT_PENALTY = 9.0
# EM stops when an iteration adds less log likelihood than this per draw.
LOG_LIKELIHOOD_TOLERANCE, MAX_ITERATIONS = 1.25e-6, 500
# Each component's moments include this many draws of the complete sample, so that none can
# collapse onto a repeated value.
PSEUDO_DRAW_COUNT = 0.01


def fit_mixture_prior(
    draws: Any,
    family: FamilyName = "beta",
    *,
    var_name: str | None = None,
    n_components: int | None = None,
    sigma: float | None = None,
) -> MixturePrior:
    """Approximate the draws of one parameter by a beta, normal or gamma mixture.

    The EM algorithm, with each component's moments matched in the M step, gives a mixture with the
    mean and variance of the draws. The result is deterministic.

    Parameters
    ----------
    draws : array, DataArray, fit or Fit
        Any input of `summary` that holds draws, weighted or not.
    family : {"beta", "normal", "gamma"}, default "beta"
    var_name : str, optional
        The variable, if `draws` has several.
    n_components : int, optional
        Up to 10. By default 1 to 4, chosen by penalized likelihood.
    sigma : float, optional
        The SD of one observation, for ``family="normal"``; see `MixturePrior`.

    Returns
    -------
    MixturePrior

    References
    ----------
    Schmidli et al. (2014), Robust meta-analytic-predictive priors in clinical trials with
    historical control information, *Biometrics* 70, 1023.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_compat as pc
    >>> prior = pc.fit_mixture_prior(np.random.default_rng(0).beta(10, 30, 4000))
    >>> len(prior.components), round(prior.mean(), 2)
    (1, 0.25)
    """
    validate_choice("family", family, FAMILIES)
    counts = range(1, DEFAULT_MAX_COMPONENTS + 1)
    if n_components is not None:
        counts = range(validate_integer(n_components, "n_components", 1, MAX_COMPONENTS) + 1)[-1:]
    values, weights = _read_draws(draws, var_name, family)
    # Scaled to their effective number, so that the penalty applies to weighted draws too.
    weights = weights * compute_importance_ess(weights)
    fits = [
        _run_em(FAMILIES[family], values, weights, memberships)
        for count in counts
        for memberships in _generate_initial_memberships(values, weights, count)
    ]
    components, _ = max(fits, key=lambda fit: fit[1] - COMPONENT_PENALTY * len(fit[0]))
    return MixturePrior(family, components[np.argsort(-components[:, 0])], sigma=sigma)


def _read_draws(draws: Any, var_name: str | None, family: str) -> tuple[FloatArray, FloatArray]:
    """Return the draws of one parameter, and their positive weights, which sum to 1."""
    matched = match_inputs({"draws": draws}, Selection(var_name))
    source = matched.sources["draws"]
    if source.draws is None:
        raise InputError("draws is a distribution; pass draws from it.")
    if len(matched.labels) != 1:
        raise InputError(
            f"draws must hold one scalar parameter, but has {format_names(matched.labels)}. "
            "Choose one with var_name=, or pass its draws alone."
        )
    ((index, columns),) = matched.iterate_columns()
    values = matched.validate_draws("draws", index, columns["draws"])
    weights = np.ones(len(values)) if source.weights is None else source.weights
    values, weights = values[weights > 0], weights[weights > 0] / weights.sum()
    lower, upper = FAMILIES[family].support
    if (outside := values[(values <= lower) | (values >= upper)]).size:
        raise InputError(
            f"family={family!r} needs draws in ({lower:g}, {upper:g}), but {outside.size} are not, "
            f"such as {outside[0]:g}. Choose another family, or transform the draws."
        )
    count = min(len(np.unique(values)), round(float(compute_importance_ess(weights))))
    if count < MIN_DRAWS:
        raise InputError(f"draws has {count} distinct effective values; pass {MIN_DRAWS} or more.")
    return values, weights


def _generate_initial_memberships(
    values: FloatArray, weights: FloatArray, count: int
) -> Iterator[FloatArray]:
    """Yield equal groups by value, which suit several modes, and by spread, for heavy tails."""
    for key in (values, abs(values - np.average(values, weights=weights)))[:count]:
        order = np.argsort(key)
        ranks = (np.cumsum(weights[order]) / weights.sum())[np.argsort(order)]
        yield np.eye(count)[:, (ranks * count).astype(int).clip(max=count - 1)]


def _run_em(
    family: ConjugateFamily, values: FloatArray, weights: FloatArray, memberships: FloatArray
) -> tuple[FloatArray, float]:
    """Return the components (weight, first, second) and their log likelihood."""
    previous = -np.inf
    pseudo_membership = PSEUDO_DRAW_COUNT / weights.sum()
    for _ in range(MAX_ITERATIONS):
        masses = (memberships + pseudo_membership) * weights
        totals = masses.sum(axis=1)
        means = masses @ values / totals
        variances = (masses * (values - means[:, None]) ** 2).sum(axis=1) / totals
        components = np.column_stack(
            [totals / totals.sum(), *family.match_moments(means, variances)]
        )
        proportions, first, second = components.T[:, :, None]
        log_terms = np.log(proportions) + family.compute_log_density(values, first, second)
        memberships, log_density = normalize_log_weights(log_terms, axis=0)
        log_likelihood = float(weights @ log_density)
        if abs(log_likelihood - previous) < LOG_LIKELIHOOD_TOLERANCE * weights.sum():
            break
        previous = log_likelihood
    return components, log_likelihood

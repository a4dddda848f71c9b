"""Operations on the SciPy distributions, of either interface, that rules take as priors."""

from typing import Any

import numpy as np

from pymc_compat._typing import FloatArray


def compute_prior_quantiles(prior: Any, probabilities: FloatArray) -> FloatArray:
    """Return the quantiles of `prior`."""
    return np.asarray((prior.icdf if hasattr(prior, "icdf") else prior.ppf)(probabilities))


def format_distribution(prior: Any) -> str:
    """Write a distribution as the expression that creates it.

    >>> from scipy import stats
    >>> format_distribution(stats.halfnorm(scale=0.5))
    'halfnorm(scale=0.5)'
    """
    if not hasattr(prior, "dist"):
        return " ".join(str(prior).split())
    arguments = [*map(str, prior.args), *(f"{key}={value}" for key, value in prior.kwds.items())]
    return f"{prior.dist.name}({', '.join(arguments)})"

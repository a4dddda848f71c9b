"""The skew-t distribution of Jones and Faddy (2003), with a log density that is exact in the tails.

The log density of `pm.SkewStudentT` is constant beyond 1e154 scales, where a square overflows. If
the data bound a slope on one side only, that region holds all of the posterior mass.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

# The index of `mu` among the inputs that a transform receives: size, a, b, mu and sigma.
LOCATION_INPUT_INDEX = 3


def add_skew_t(
    name: str, a: float, b: float, mu: Any, sigma: float, transform: Any
) -> pt.TensorVariable:
    """Add a scalar variable to the model in context, with the parameters of `pm.SkewStudentT`."""
    return pm.CustomDist(
        name,
        np.float64(a),
        np.float64(b),
        mu,
        np.float64(sigma),
        dist=_build_distribution,
        logp=_compute_logp,
        support_point=lambda _rv, _size, _a, _b, mu, *_: mu,
        class_name="SkewStudentT",
        default_transform=transform,
    )


def _build_distribution(a: Any, b: Any, mu: Any, sigma: Any, size: Any) -> pt.TensorVariable:
    log_odds = pt.special.logit(pm.Beta.dist(a, b, size=size))
    return mu + sigma * pt.sqrt(a + b) * pt.sinh(log_odds / 2)


def _compute_logp(value: Any, a: Any, b: Any, mu: Any, sigma: Any) -> pt.TensorVariable:
    scale = sigma * pt.sqrt(a + b)
    log_odds = 2 * pt.arcsinh((value - mu) / scale)
    log_kernel = -(a + 0.5) * pt.softplus(-log_odds) - (b + 0.5) * pt.softplus(log_odds)
    return log_kernel - pt.special.betaln(a, b) - pt.log(scale / 4)

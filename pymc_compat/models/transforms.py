"""Transforms that improve NUTS sampling without changing the priors or the reported values."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike


class Softplus(pm.distributions.transforms.Transform):  # type: ignore[misc]
    """Sample a positive variable as its log near zero, and as itself beyond `scale`.

    On the log scale a half-normal log density falls as -exp(2x), where NUTS diverges if the data
    are weak.
    """

    name = "softplus"

    def __init__(self, scale: float) -> None:
        self.scale = np.float64(scale)

    def forward(self, value: Any, *inputs: Any) -> Any:
        """Map `value` to the unconstrained scale."""
        return value / self.scale + pt.log1mexp(-value / self.scale)

    def backward(self, value: Any, *inputs: Any) -> Any:
        """Map `value` to the variable's scale."""
        return self.scale * pt.softplus(value)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        """Return the log derivative of `backward`."""
        return np.log(self.scale) - pt.softplus(-value)


class Standardized(pm.distributions.transforms.Transform):  # type: ignore[misc]
    """Sample coefficients times a nonzero number or an invertible matrix.

    Chains start about 1 from zero. For the coefficient of a column of large numbers, the gradient
    there is too large for warm-up to reach the posterior.
    """

    name = "standardized"

    def __init__(self, factor: ArrayLike) -> None:
        self.factor = np.asarray(factor, dtype=float)
        matrix = np.atleast_2d(self.factor)
        self.inverse = np.linalg.inv(matrix).reshape(self.factor.shape)
        self.log_derivative = -np.linalg.slogdet(matrix).logabsdet / len(matrix)

    def forward(self, value: Any, *inputs: Any) -> Any:
        """Map `value` to the unconstrained scale."""
        return pt.dot(value, self.factor.T)

    def backward(self, value: Any, *inputs: Any) -> Any:
        """Map `value` to the variable's scale."""
        return pt.dot(value, self.inverse.T)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        """Return the log determinant of `backward`, divided equally among the elements."""
        return pt.full_like(value, self.log_derivative)


class Asinh(pm.distributions.transforms.Transform):  # type: ignore[misc]
    """Sample a real variable linearly within `scale` of zero, and logarithmically beyond it."""

    name = "asinh"

    def __init__(self, scale: float) -> None:
        self.scale = np.float64(scale)

    def forward(self, value: Any, *inputs: Any) -> Any:
        """Map `value` to the unconstrained scale."""
        return pt.arcsinh(value / self.scale)

    def backward(self, value: Any, *inputs: Any) -> Any:
        """Map `value` to the variable's scale."""
        return self.scale * pt.sinh(value)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        """Return the log derivative of `backward`."""
        return np.log(self.scale) + pt.log(pt.cosh(value))


class Hyperbolic(pm.distributions.transforms.Transform):  # type: ignore[misc]
    """Sample a real variable as itself far above `center`, and divided by `slope` far below it."""

    name = "hyperbolic"
    # The half-width of the transition, on the unconstrained scale.
    WIDTH = 0.5

    def __init__(self, center: ArrayLike, slope: ArrayLike) -> None:
        self.slope = np.asarray(slope, dtype=float)
        self.mean_slope, self.curvature = (self.slope + 1) / 2, (self.slope - 1) / 2
        self.offset = center + self.curvature * self.WIDTH

    def forward(self, value: Any, *inputs: Any) -> Any:
        """Map `value` to the unconstrained scale."""
        shifted = value - self.offset
        root = pt.sqrt(shifted**2 + self.slope * self.WIDTH**2)
        return (self.mean_slope * shifted + self.curvature * root) / self.slope

    def backward(self, value: Any, *inputs: Any) -> Any:
        """Map `value` to the variable's scale."""
        root = pt.sqrt(value**2 + self.WIDTH**2)
        return self.offset + self.mean_slope * value - self.curvature * root

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        """Return the log derivative of `backward`."""
        return pt.log(self.mean_slope - self.curvature * value / pt.sqrt(value**2 + self.WIDTH**2))

"""Two multivariate normals: HPD region probabilities, expected M and the log density ratio."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import eigh
from scipy.special import binom, chdtri, entr, ndtr

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.hpd.statistics import compute_cell_probabilities

# The simulated shifts over which the median M is taken; odd, so that one is the median radius.
_N_SHIFTS = 511
# Euler inversion of a Laplace transform (Abate and Whitt 1995). The discretization error is
# exp(-_EULER_DAMPING), about 1e-9, and `_EULER_ORDER` + 1 partial sums are averaged.
_EULER_DAMPING, _EULER_ORDER = 21.0, 15
# A quadratic form is approximated as normal if its threshold is this many of its SDs from zero.
_NORMAL_APPROXIMATION_RATIO = 1000


class NormalMoments(NamedTuple):
    """A mean and a covariance, with the effective sample size behind them."""

    mean: FloatArray
    covariance: FloatArray
    effective_size: float = np.inf


@dataclass(frozen=True, eq=False)
class NormalPair:
    """Two normals, in coordinates where the first is N(0, I) and the second N(shift, variances).

    Below, q is the density of the first and p that of the second.
    """

    shift: FloatArray
    variances: FloatArray
    effective_sizes: tuple[float, float]

    @classmethod
    def from_moments(cls, first: NormalMoments, second: NormalMoments) -> Self:
        """Diagonalize both covariances by a generalized eigendecomposition."""
        variances, axes = eigh(second.covariance, first.covariance)
        shift = (second.mean - first.mean) @ axes
        sizes = (first.effective_size, second.effective_size)
        return cls(shift, np.maximum(variances, 1e-30), sizes)

    @property
    def log_ratio_mean(self) -> float:
        """The mean of log(p / q) under p, which is KL(p ‖ q)."""
        return float((self.shift**2 + self.variances - 1 - np.log(self.variances)).sum() / 2)

    @property
    def log_ratio_variance(self) -> float:
        """The variance of log(p / q) under p."""
        return float((self.shift**2 * self.variances + (self.variances - 1) ** 2 / 2).sum())

    def exchange_normals(self) -> Self:
        """Return the pair in the opposite order."""
        shift = -self.shift / np.sqrt(self.variances)
        return type(self)(shift, 1 / self.variances, self.effective_sizes[::-1])

    def compute_log_affinity(self, power: float) -> float:
        """Return log ∫ p^(1 - power) q^power, which may be infinite."""
        mixed_variances = 1 - power + power * self.variances
        if (mixed_variances <= 0).any():
            return np.inf
        shift_terms = power * (1 - power) * self.shift**2 / mixed_variances
        terms = power * np.log(self.variances) - np.log(mixed_variances) - shift_terms
        return float(terms.sum() / 2)

    def compute_region_probabilities(self, levels: FloatArray) -> FloatArray:
        """Return the second's probability of the first's HPD regions at `levels`."""
        return np.asarray(_compute_ball_probabilities(self.shift[None], self.variances, levels)[0])

    def compute_expected_compatibility(self, n_cells: int, is_nested: bool) -> float:
        """Return the median M under a common truth. `is_nested` if the second pools the first."""
        dimension, levels = len(self.shift), np.arange(1, n_cells) / n_cells
        # Shifts with random directions and stratified radii.
        shifts = np.random.default_rng(0).standard_normal((_N_SHIFTS, dimension))
        radii = np.sqrt(chdtri(dimension, (np.arange(_N_SHIFTS) + 0.5) / _N_SHIFTS))
        shifts *= (radii / np.linalg.norm(shifts, axis=1))[:, None]
        shifts *= np.sqrt(np.maximum(self.compute_shift_variances(is_nested), 0))
        forward = _compute_ball_probabilities(shifts, self.variances, levels)
        backward = _compute_ball_probabilities(
            shifts / np.sqrt(self.variances), 1 / self.variances, levels
        )
        entropies = entr(compute_cell_probabilities(np.array([forward, backward]))).sum(axis=-1)
        return float(100 * np.median(entropies.mean(axis=0)) / np.log(n_cells))

    def compute_shift_variances(self, is_nested: bool) -> FloatArray:
        """Return the sampling variances of `shift` under a common truth."""
        return 1 - self.variances if is_nested else 1 + self.variances


def compute_squared_radii(dimension: int, levels: FloatArray) -> FloatArray:
    """Return the squared Mahalanobis radii of a normal's HPD regions at `levels`."""
    return np.asarray(chdtri(dimension, 1 - levels))


def _compute_ball_probabilities(
    shifts: FloatArray, variances: FloatArray, levels: FloatArray
) -> FloatArray:
    """Return the mass of N(shift, diag(variances)) in N(0, I)'s HPD regions, as (shift, level)."""
    squared_shifts = shifts * shifts
    mean = squared_shifts.sum(axis=1) + variances.sum()
    sd = np.sqrt(4 * squared_shifts @ variances + 2 * variances @ variances)
    probabilities = []
    for threshold in compute_squared_radii(len(variances), levels):
        z = (threshold - mean) / sd
        probability = ndtr(z)
        needs_inversion = (z > -8) & (z < 40) & (threshold < _NORMAL_APPROXIMATION_RATIO * sd)
        if needs_inversion.any():
            n_terms = 30 + int(3 * threshold / sd[needs_inversion].min())
            probability[needs_inversion] = _compute_quadratic_form_cdf(
                squared_shifts[needs_inversion], variances, threshold, n_terms
            )
        probabilities.append(probability)
    return np.asarray(np.clip(np.transpose(probabilities), 0, 1))


def _compute_quadratic_form_cdf(
    squared_shifts: FloatArray, variances: FloatArray, threshold: float, n_terms: int
) -> FloatArray:
    """Return P(|X|² <= `threshold`) for each shift, by inverting its Laplace transform."""
    steps = np.arange(n_terms + _EULER_ORDER + 1)
    s = (_EULER_DAMPING + 2j * np.pi * steps) / (2 * threshold)
    factors = 1 + 2 * variances[:, None] * s
    transform = np.exp(-squared_shifts @ (s / factors) - np.log(factors).sum(axis=0) / 2)
    terms = (transform / s).real * (-1.0) ** steps
    terms[:, 0] /= 2
    euler_weights = binom(_EULER_ORDER, np.arange(_EULER_ORDER + 1)) / 2**_EULER_ORDER
    partial_sums = terms.cumsum(axis=1)[:, n_terms:]
    return np.asarray(np.exp(_EULER_DAMPING / 2) / threshold * partial_sums @ euler_weights)

"""Discrete approximations to the prior of the weights: one shared weight, or one per study."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy import stats
from scipy.stats import qmc

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.borrowing.rules.distributions import compute_prior_quantiles
from pymc_compat.errors import InputError

# The grid is logarithmic below a0 = 0.1 and linear above, with similar widths where they meet.
CELLS_PER_DECADE = 20
LINEAR_CELLS_PER_UNIT = 100
# Successive grids have their first cell end at 1e-3, 1e-5, ..., 1e-15.
GRID_DECADES = range(3, 16, 2)
# Coverage by the anchors is checked at every so many cells of a single weight: more often above
# this dimension, where the ESS falls faster with the distance from an anchor.
COARSE_STRIDE, FINE_STRIDE, MAX_COARSE_DIMENSION = 6, 2, 8
# Several weights are integrated by this many independent Sobol sequences, of this many points
# times 2 to the number of weights. The first sequence is also where coverage is checked.
SOBOL_REPLICATES = 8
SOBOL_BASE_SIZE = 32
# Gauss-Legendre nodes for the prior mean of a cell.
QUADRATURE_NODE_COUNT = 16
# The slope of the log evidence by log a0, in a strong conflict (heuristic).
MAX_EVIDENCE_ELASTICITY = 10


def validate_weight_prior(a0_prior: Any) -> Any:
    """Return a continuous distribution with support in [0, 1]; uniform if `a0_prior` is None."""
    prior = stats.uniform() if a0_prior is None else a0_prior
    try:
        # Any interior point tests for a density. This one is unlikely to be a singularity.
        (lower, upper), is_continuous = prior.support(), np.isfinite(prior.pdf(0.377))
    except (AttributeError, TypeError) as error:
        raise InputError(
            "a0_prior must be a continuous SciPy distribution, such as scipy.stats.beta(1, 1), "
            f"not {a0_prior!r}. For a fixed weight, use power_prior."
        ) from error
    if np.ndim(lower) or not (is_continuous and 0 <= lower < upper <= 1):
        raise InputError(f"a0_prior must lie within [0, 1], but its support is [{lower}, {upper}].")
    return prior


@dataclass(frozen=True, eq=False)
class WeightGrid:
    """A partition of the range of one weight into cells, in which the evidence is constant.

    Attributes
    ----------
    prior : SciPy distribution
    midpoints, widths : array
    lower_cdf, probabilities : array
        The prior probability below each cell, and within it.
    """

    prior: Any
    midpoints: FloatArray
    widths: FloatArray
    lower_cdf: FloatArray
    probabilities: FloatArray

    @classmethod
    def from_prior(cls, decades: int, prior: Any) -> WeightGrid:
        """Partition the prior's support, with a first cell that ends at ``10 ** -decades``."""
        logarithmic = np.logspace(-decades, -1, (decades - 1) * CELLS_PER_DECADE, endpoint=False)
        steps = np.arange(LINEAR_CELLS_PER_UNIT // 10, LINEAR_CELLS_PER_UNIT + 1)
        linear = steps / LINEAR_CELLS_PER_UNIT
        edges = np.unique(np.clip([0, *logarithmic, *linear], *prior.support()))
        cdf = prior.cdf(edges)
        columns = np.array([(edges[1:] + edges[:-1]) / 2, np.diff(edges), cdf[:-1], np.diff(cdf)])
        return cls(prior, *columns[:, columns[-1] > 0])

    @cached_property
    def means(self) -> FloatArray:
        """The prior mean within each cell, as the integral of the complement of its CDF."""
        nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_NODE_COUNT)
        cdf = self.prior.cdf(self.midpoints + nodes[:, None] * self.widths / 2)
        fractions = ((cdf - self.lower_cdf) / self.probabilities).clip(0, 1)
        return np.asarray(self.midpoints + self.widths * (1 - weights @ fractions) / 2)

    @property
    def mean_errors(self) -> FloatArray:
        """About the error of each of `means` as a posterior mean.

        That is the variance within the cell times the slope of the log evidence, plus the distance
        to the midpoint, at which the evidence is evaluated.
        """
        slopes = MAX_EVIDENCE_ELASTICITY / self.midpoints
        return slopes * self.widths**2 / 12 + np.abs(self.means - self.midpoints)

    def sample_cells(self, uniform: FloatArray) -> tuple[IntArray, FloatArray]:
        """Map uniform numbers to cells and importance weights. Half ignore the prior's mass."""
        proposal = (self.probabilities + 1 / len(self.midpoints)) / 2
        indices = np.searchsorted(proposal.cumsum()[:-1], uniform)
        return indices, (self.probabilities / proposal)[indices]

    def draw_within_cells(self, cell_indices: IntArray, rng: np.random.Generator) -> FloatArray:
        """Draw a0 from the prior restricted to each of these cells, by inverting its CDF."""
        offsets = rng.random(cell_indices.shape) * self.probabilities[cell_indices]
        return compute_prior_quantiles(self.prior, self.lower_cdf[cell_indices] + offsets)


@dataclass(frozen=True, eq=False)
class WeightSupport:
    """Points of the weights, with their prior probabilities. An axis is one weight.

    Attributes
    ----------
    a0 : array of shape (point, axis)
    probabilities : array of shape (point,)
    reported, reported_errors : arrays of shape (point, axis)
        The values whose posterior mean is reported as the weight, and the grid's error in them.
    log_probability_errors : array of shape (point, source)
        The effect of one standard error of the quadrature.
    grids, cell_indices : optional
        Each axis's grid and each point's cells, unless the points are atoms of the prior.
    """

    a0: FloatArray
    probabilities: FloatArray
    reported: FloatArray
    reported_errors: FloatArray
    log_probability_errors: FloatArray
    grids: Sequence[WeightGrid] = ()
    cell_indices: IntArray | None = None

    @classmethod
    def from_atoms(
        cls, a0: FloatArray, probabilities: FloatArray, reported: FloatArray
    ) -> WeightSupport:
        """Return the support of a discrete prior of one weight."""
        errors = np.zeros((len(a0), 1)), np.empty((len(a0), 0))
        return cls(a0[:, None], probabilities, reported[:, None], *errors)

    @classmethod
    def from_priors(cls, priors: Sequence[Any], decades: int, seed: int) -> WeightSupport:
        """Return every cell of one prior, or a quasi-random sample of the cells of several."""
        grids = [WeightGrid.from_prior(decades, prior) for prior in priors]
        if len(grids) == 1:
            probabilities = grids[0].probabilities
            cells, errors = (
                np.arange(len(probabilities))[:, None],
                np.empty((len(probabilities), 0)),
            )
        else:
            size, rng = SOBOL_BASE_SIZE << len(grids), np.random.default_rng(seed)
            uniform = np.vstack(
                [qmc.Sobol(len(grids), rng=rng).random(size) for _ in range(SOBOL_REPLICATES)]
            )
            samples = map(WeightGrid.sample_cells, grids, uniform.T, strict=True)
            indices, weights = zip(*samples, strict=True)
            cells, probabilities = np.column_stack(indices), np.prod(weights, axis=0) / len(uniform)
            bessel_factor = np.sqrt(SOBOL_REPLICATES / (SOBOL_REPLICATES - 1))
            errors = np.repeat(bessel_factor * np.eye(SOBOL_REPLICATES), size, axis=0)
        tables = (np.array([x.midpoints, x.means, x.mean_errors]) for x in grids)
        a0, means, mean_errors = np.stack([x[:, cells[:, i]] for i, x in enumerate(tables)], axis=2)
        return cls(a0, probabilities, means, mean_errors, errors, grids, cells)

    @cached_property
    def corners(self) -> list[tuple[float, ...]]:
        """The corners of the bounding box. Anchors there bound every importance weight."""
        bounds = [np.unique([axis.min(), axis.max()]).tolist() for axis in self.a0.T]
        return list(product(*bounds))

    @cached_property
    def is_in_first_cell(self) -> BoolArray:
        """By point and axis, whether the cell reaches 0, so that a finer grid subdivides it."""
        if self.cell_indices is None:
            return np.zeros(self.a0.shape, bool)
        reaches_zero = [grid.prior.support()[0] == 0 for grid in self.grids]
        return np.asarray((self.cell_indices == 0) & reaches_zero)

    def select_check_indices(self, dimension: float) -> slice:
        """Return the points at which to check the anchors of a model of this dimension."""
        if len(self.grids) > 1:
            return slice(len(self.a0) // SOBOL_REPLICATES)
        stride = COARSE_STRIDE if dimension <= MAX_COARSE_DIMENSION else FINE_STRIDE
        return slice(None, None, stride if self.grids else 1)

    def draw_near_points(self, indices: IntArray, rng: np.random.Generator) -> FloatArray:
        """Draw weights of shape (draw, axis) from the prior within the cells of these points."""
        if self.cell_indices is None:
            return self.a0[indices]
        cells = self.cell_indices[indices]
        return np.column_stack(
            [grid.draw_within_cells(cells[:, i], rng) for i, grid in enumerate(self.grids)]
        )

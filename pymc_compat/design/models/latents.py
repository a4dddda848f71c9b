"""The likelihood of one experiment, with its latent variables integrated out row by row.

A *configuration* is one value for each discrete latent variable of a row. The continuous ones are
integrated per configuration by the trapezoidal rule after a sinh transform, centred and scaled by a
Laplace approximation. Arrays of latent values have the axes (point, node, row, value).
"""

import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics import log_arithmetic as logs
from pymc_compat.numerics import simd_functions
from pymc_compat.numerics.montecarlo.laplace_approximation import LogDensity, find_modes_by_newton

if TYPE_CHECKING:
    from pymc_compat.backend.experiments.compiled_model import ExperimentModel, OutcomeRecords

# The nodes per axis, by the number of continuous latent values in a row. A heuristic.
NODES_PER_AXIS = {0: 1, 1: 14, 2: 11, 3: 9}
# Bounds the cost of one row: configurations × nodes.
MAX_NODES_PER_ROW = 2048
# The elements of one array of latent values: 4 MB per value.
MAX_BLOCK_ELEMENTS = 2**19
# The grid t in ±GRID_HALF_WIDTH maps to SINH_SCALE·sinh(t / SINH_SCALE), which spans ±17 SDs.
GRID_HALF_WIDTH, SINH_SCALE = 4.7, 1.5
# The simulations that are used to detect a second mode, and to find the possible configurations.
MODE_PROBE_COUNT, SUPPORT_PROBE_COUNT = 128, 16


class RowwiseQuadrature:
    """Sums over a row's discrete latent values, and integrates over its continuous ones.

    `latents` are simulated values of shape (simulation, row, ...), which set the initial locations
    and scales. Call `calibrate_rule` before `compute_log_likelihood`.
    """

    def __init__(
        self, model: ExperimentModel, design: FloatArray, latents: list[FloatArray]
    ) -> None:
        self._model, self._design = model, design
        self._shapes = [values.shape[2:] for values in latents]
        self._simulated = np.dstack([values.reshape(*values.shape[:2], -1) for values in latents])
        sizes = [math.prod(shape) for shape in self._shapes]
        self._split_indices = np.cumsum(sizes)[:-1]
        self._is_discrete = np.repeat(model.is_latent_discrete, sizes)
        self._continuous_count = int((~self._is_discrete).sum())
        lower, self._medians, upper = np.quantile(self._simulated, [0.3, 0.5, 0.7], axis=0)
        scales = np.maximum(upper - lower, 1e-8)[..., None] / 2
        self._initial_factors = (scales * np.eye(len(self._is_discrete)))[..., ~self._is_discrete]
        self._configurations = np.empty((0, self._is_discrete.sum()))

    def calibrate_rule(self, points: FloatArray, outcomes: OutcomeRecords) -> bool:
        """Find the possible configurations, and return whether the rule is applicable.

        It is if it has at most `MAX_NODES_PER_ROW` nodes and the rows' posteriors are unimodal.
        `points` and `outcomes` are those of the simulations.
        """
        discrete_values = self._simulated[..., self._is_discrete]
        minima = discrete_values.min(axis=(0, 1)).astype(int)
        maxima = discrete_values.max(axis=(0, 1)).astype(int)
        # Extend each simulated range by its own length in both directions.
        ranges = [range(2 * a - b - 1, 2 * b - a + 2) for a, b in zip(minima, maxima, strict=True)]
        dimension = self._continuous_count
        if dimension not in NODES_PER_AXIS or math.prod(map(len, ranges)) > 4 * MAX_NODES_PER_ROW:
            return False
        configurations = np.array(list(itertools.product(*ranges)), dtype=float)
        probes = slice(SUPPORT_PROBE_COUNT)
        nodes = np.repeat(self._simulated[probes, None], len(configurations), axis=1)
        nodes[..., self._is_discrete] = configurations[:, None]
        terms = self._compute_log_terms(points[probes], outcomes[probes], nodes)
        log_prior = sum(terms[: len(self._shapes)])
        self._configurations = configurations[np.isfinite(log_prior).any(axis=(0, 2))]
        if len(self._configurations) * NODES_PER_AXIS[dimension] ** dimension > MAX_NODES_PER_ROW:
            return False
        return self._is_unimodal(points[:MODE_PROBE_COUNT], outcomes[:MODE_PROBE_COUNT])

    def _is_unimodal(self, points: FloatArray, outcomes: OutcomeRecords) -> bool:
        """Return whether under 2% of the simulated values belong to a mode that was not found.

        Such a value is over 6 SDs from the mode, but within 3 of its log density.
        """
        log_density = self._build_row_log_density(points, outcomes)
        simulated = self._simulated[:MODE_PROBE_COUNT].reshape(-1, len(self._is_discrete))
        modes, factors, mode_log_densities = self._find_modes(
            log_density, len(points), simulated[:, self._is_discrete]
        )
        is_continuous = ~self._is_discrete
        z_scores = np.linalg.solve(
            factors[:, is_continuous], (simulated - modes)[:, is_continuous, None]
        )
        log_densities = log_density(np.arange(len(simulated)), simulated[:, None])[:, 0]
        is_distant = np.square(z_scores).sum(axis=(1, 2)) > 6**2
        return bool((is_distant & (log_densities > mode_log_densities - 3)).mean() < 0.02)

    def compute_log_likelihood(self, points: FloatArray, outcomes: OutcomeRecords) -> FloatArray:
        """Return the flat log likelihoods of `points` (outcome, point, column)."""
        dimension = self._continuous_count
        node_count = (
            NODES_PER_AXIS[dimension] ** dimension if dimension else len(self._configurations)
        )
        block_size = max(1, MAX_BLOCK_ELEMENTS // (node_count * len(self._design)))
        outcome_indices = (np.arange(len(points)) % len(outcomes)).repeat(points.shape[1])
        points, log_likelihoods = points.reshape(len(outcome_indices), -1), []
        for start in range(0, len(points), block_size):
            block = slice(start, start + block_size)
            arguments = points[block], outcomes.take(outcome_indices[block])
            log_integrals = np.hstack(list(self._integrate_configurations(*arguments)))
            log_likelihoods.append(logs.logsumexp(log_integrals.T, axis=1).sum(axis=0))
        return np.concatenate(log_likelihoods)

    def _integrate_configurations(
        self, points: FloatArray, outcomes: OutcomeRecords
    ) -> Iterator[FloatArray]:
        """Yield log integrals (point, configuration, row), for one or more configurations."""
        dimension = self._continuous_count
        if not dimension:
            shape = (len(points), len(self._configurations), *self._medians.shape)
            nodes = np.broadcast_to(self._configurations[:, None], shape)
            yield self._compute_log_joint(points, outcomes, nodes)
            return
        log_density = self._build_row_log_density(points, outcomes)
        step = 2 * GRID_HALF_WIDTH / NODES_PER_AXIS[dimension]
        grid = np.indices([NODES_PER_AXIS[dimension]] * dimension).reshape(dimension, -1).T[:, None]
        for configuration in self._configurations:
            modes, factors, _ = self._find_modes(log_density, len(points), configuration)
            # With the points contiguous in memory, NumPy's inner loops run along the longest axis.
            modes = np.asfortranarray(modes.reshape(len(points), 1, len(self._design), -1))
            factors = np.asfortranarray(
                factors.reshape(len(points), 1, *self._initial_factors.shape)
            )
            # The factors are triangular, so their diagonals give the Jacobian.
            scales = np.diagonal(factors[..., ~self._is_discrete, :], axis1=3, axis2=4)
            # A pseudo-random shift of the grid, from the trailing digits of the mode, converts
            # the bias of the rule into noise.
            shift = (1e5 * modes[..., ~self._is_discrete] / scales) % 1
            exp_t = np.exp((step * grid - GRID_HALF_WIDTH) / SINH_SCALE)
            exp_t = np.multiply(exp_t, np.exp(step * shift / SINH_SCALE), order="F")
            offsets = SINH_SCALE / 2 * (exp_t - 1 / exp_t)
            nodes = modes + sum(factors[..., j] * offsets[..., j, None] for j in range(dimension))
            log_terms = self._compute_log_joint(points, outcomes, nodes)
            jacobians = ((exp_t + 1 / exp_t) * (step / 2 * scales)).prod(axis=3)
            yield logs.logsumexp(log_terms.T + simd_functions.log(jacobians.T), axis=1).T[:, None]

    def _find_modes(
        self, log_density: LogDensity, point_count: int, discrete_values: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        starts = np.tile(self._medians, (point_count, 1))
        starts[:, self._is_discrete] = discrete_values
        factors = np.tile(self._initial_factors, (point_count, 1, 1))
        return find_modes_by_newton(log_density, starts, factors)

    def _build_row_log_density(self, points: FloatArray, outcomes: OutcomeRecords) -> LogDensity:
        """Return the log densities of all rows, indexed by point index × row count + row index."""

        def compute_log_density(indices: IntArray, values: FloatArray) -> FloatArray:
            point_indices, rows = np.divmod(indices, len(self._design))
            # `indices` is sorted, so this is np.unique with its inverse.
            is_first = np.diff(point_indices, prepend=-1) > 0
            unique, inverse = point_indices[is_first], is_first.cumsum() - 1
            nodes = np.tile(self._medians, (len(unique), values.shape[1], 1, 1))
            nodes[inverse, :, rows] = values
            log_joint = self._compute_log_joint(
                points.take(unique, axis=0), outcomes.take(unique), nodes
            )
            return log_joint[inverse, :, rows]

        return compute_log_density

    def _compute_log_terms(
        self, points: FloatArray, outcomes: OutcomeRecords, nodes: FloatArray
    ) -> list[FloatArray]:
        columns = zip(np.split(nodes, self._split_indices, axis=3), self._shapes, strict=True)
        latents = [values.reshape(*nodes.shape[:3], *shape) for values, shape in columns]
        return self._model.compute_row_log_terms(points, self._design, outcomes, latents)

    def _compute_log_joint(
        self, points: FloatArray, outcomes: OutcomeRecords, nodes: FloatArray
    ) -> FloatArray:
        with np.errstate(invalid="ignore"):
            terms = self._compute_log_terms(points, outcomes, nodes)
            return logs.replace_nonfinite_with_neg_inf(sum(terms))


def has_independent_rows(model: ExperimentModel, points: FloatArray, design: FloatArray) -> bool:
    """Return whether each row's log density depends only on the latent values of that row.

    The design is stacked on itself. Redrawing the latent values of one copy must not change the log
    densities of the other, at eight of `points`.
    """
    doubled_design, row_count, points = np.concatenate([design, design]), len(design), points[:8]
    rng = np.random.default_rng(0)
    outcomes, latents = model.simulate_outcomes(points, doubled_design, rng)
    _, redrawn_latents = model.simulate_outcomes(points, doubled_design, rng)
    if any(values.shape[1:2] != (2 * row_count,) for values in latents):
        return False
    # Node 0 is unchanged, node 1 has the second copy redrawn, and node 2 the first.
    nodes = [np.stack([values] * 3, axis=1) for values in latents]
    for values, redrawn in zip(nodes, redrawn_latents, strict=True):
        values[:, 1, row_count:] = redrawn[:, row_count:]
        values[:, 2, :row_count] = redrawn[:, :row_count]
    for term in model.compute_row_log_terms(points, doubled_design, outcomes, nodes):
        if term.shape[2] != 2 * row_count:
            return False
        if term.shape[1] > 1:
            other_copy = np.hstack([term[:, 1, :row_count], term[:, 2, row_count:]])
            if not np.isclose(other_copy, term[:, 0])[np.isfinite(other_copy)].all():
                return False
    return True

"""The posterior densities of a batch of inputs, in the form that `numerics.montecarlo` takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.numerics.montecarlo.gradient_newton import find_modes_with_gradient
from pymc_compat.numerics.montecarlo.laplace_approximation import (
    DIFFERENCE_STEP,
    find_modes_by_newton,
)
from pymc_compat.numerics.montecarlo.student_t_mixture import StudentTMixture

# Up to this dimension a finite-difference Hessian costs less than preparing the gradient.
MAX_FINITE_DIFFERENCE_DIMENSION = 14
# The dimensions up to which Newton's method is affordable, with a gradient and without one.
MAX_NEWTON_DIMENSION = 300
MAX_GRADIENT_FREE_DIMENSION = 40
# The scale of a t distribution that covers the unit interval of one discrete value.
DISCRETE_SCALE = 0.3
# Limits the stencils that Newton's method holds at once to 32 MB.
MAX_STENCIL_ELEMENTS = 2**22


@dataclass(frozen=True, eq=False)
class Target:
    """The log posterior of each of `inputs`. Calling it takes input indices and points."""

    model: WeightedModel
    inputs: ModelInputs

    def __call__(self, indices: IntArray, points: FloatArray) -> FloatArray:
        """Evaluate `points` (input, point, dimension) for the inputs `indices`."""
        if not len(indices):
            return np.empty(points.shape[:2])
        return self.model.compute_log_posterior(points, self.inputs[indices])

    def __getitem__(self, index: Any) -> Target:
        return Target(self.model, self.inputs[index])

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        """Evaluate `points` (..., dimension) for the only input."""
        flat = points.reshape(-1, points.shape[-1])
        return self.model.compute_log_posterior(flat, self.inputs).reshape(points.shape[:-1])

    @property
    def masked(self) -> BoolArray:
        """The coordinates that each input does not inform, which are standard normal here."""
        if self.inputs.masked is None:
            return np.zeros((len(self.inputs), self.model.dimension), bool)
        return self.inputs.masked

    @cached_property
    def is_fixed(self) -> BoolArray:
        """The coordinates that a mode search holds fixed: discrete ones and hierarchical scales."""
        is_fixed = self.model.graph.is_discrete.copy()
        is_fixed[self.model.graph.scale_columns] = True
        return is_fixed

    @property
    def supports_newton(self) -> bool:
        """Whether the dimension allows Laplace approximations."""
        dimension = self.model.dimension
        if dimension <= MAX_GRADIENT_FREE_DIMENSION:
            return True
        return dimension <= MAX_NEWTON_DIMENSION and self.model.has_gradient(self.inputs)

    def create_diagonal_factors(self, scales: FloatArray) -> FloatArray:
        """Return factors with `scales` (..., dimension), whose held coordinates come last."""
        fixed_scales = np.where(self.model.graph.is_discrete, DISCRETE_SCALE, 1.0)
        axes = np.eye(self.model.dimension)[:, np.argsort(self.is_fixed, kind="stable")]
        return np.asarray(np.where(self.is_fixed, fixed_scales, scales)[..., None] * axes)

    def find_modes(
        self, starts: FloatArray, factors: FloatArray, difference_step: float = DIFFERENCE_STEP
    ) -> tuple[StudentTMixture, FloatArray]:
        """Return the modes reached from `starts` (input, start, dimension), and their log heights.

        `factors` are laid out as by `create_diagonal_factors`, and so are those of the result.
        """
        input_count, start_count, dimension = starts.shape
        points = starts.reshape(-1, dimension).copy()
        is_discrete, rank = self.model.graph.is_discrete, dimension - int(self.is_fixed.sum())
        points[:, is_discrete] = points[:, is_discrete].round()
        factors = np.broadcast_to(factors, (*starts.shape, dimension)).reshape(-1, *[dimension] * 2)
        owners = np.repeat(np.arange(input_count), start_count)
        points, optimized, log_heights = self.optimize(
            owners, points, factors[..., :rank], difference_step
        )
        factors = np.dstack([optimized, factors[..., rank:]]).reshape(*starts.shape, dimension)
        modes = StudentTMixture(points.reshape(starts.shape), factors, np.ones(starts.shape[:2]))
        return modes, log_heights.reshape(input_count, start_count)

    def optimize(
        self,
        owners: IntArray,
        starts: FloatArray,
        factors: FloatArray,
        difference_step: float = DIFFERENCE_STEP,
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Maximize the density of input ``owners[i]`` from ``starts[i]``, along ``factors[i]``."""
        dimension, rank = factors.shape[1:]
        if rank == 0:
            return starts, factors, self(owners, starts[:, None])[:, 0]
        # The curvature at a point ignores the kinks near it, which long differences measure.
        has_kinks = rank <= MAX_GRADIENT_FREE_DIMENSION and self.model.graph.has_kinks
        uses_gradient = (
            rank > MAX_FINITE_DIFFERENCE_DIMENSION
            and not has_kinks
            and self.model.has_gradient(self.inputs)
        )
        step = max(MAX_STENCIL_ELEMENTS // (dimension * rank ** (1 if uses_gradient else 2)), 1)
        results = []
        for start in range(0, len(owners), step):
            rows = slice(start, start + step)
            part = self[owners[rows]]
            if uses_gradient:
                arguments = part, part._compute_gradient, starts[rows], factors[rows]
                results.append(find_modes_with_gradient(*arguments))
            else:
                results.append(
                    find_modes_by_newton(part, starts[rows], factors[rows], difference_step)
                )
        points, factors, log_heights = map(np.concatenate, zip(*results, strict=True))
        return points, factors, log_heights

    def _compute_gradient(self, indices: IntArray, points: FloatArray) -> FloatArray:
        return self.model.compute_gradient(points, self.inputs[indices])

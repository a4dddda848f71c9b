"""The empirical distribution of draws, under one weight vector or many."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.numerics.batch_means import N_BATCHES, assign_batches, compute_bessel_factor


@dataclass(frozen=True, eq=False)
class EmpiricalDistribution:
    """Draws, which may be infinite, with weights of shape (n_draws,) or (n_draws, n_weightings)."""

    draws: FloatArray
    weights: FloatArray | None = None
    batches: IntArray | None = None

    @property
    def support(self) -> tuple[float, float]:
        """The minimum and the maximum draw."""
        return self.draws.min(), self.draws.max()

    @property
    def n_effective(self) -> float:
        """Kish's effective sample size of each weight vector."""
        if self.weights is None:
            return len(self.draws)
        return 1 / np.einsum("i...,i...->...", self.weights, self.weights)  # type: ignore[no-any-return]

    def evaluate_cdf(
        self, points: FloatArray, n_influences: int | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return P(X <= point) and its influences as `SupportsCdf` does, weight vectors first."""
        n_draws = len(self.draws)
        weights = np.full(n_draws, 1 / n_draws) if self.weights is None else self.weights
        batches = assign_batches(n_draws) if self.batches is None else self.batches
        grid, grid_indices = np.unique(points, return_inverse=True)
        rows = np.searchsorted(grid, self.draws) * N_BATCHES + batches
        shape = (n_draws, (len(grid) + 1) * N_BATCHES)
        membership = csr_array((np.ones(n_draws), rows, np.arange(n_draws + 1)), shape).T
        table = (membership @ weights).T.reshape(*weights.shape[1:], -1, N_BATCHES).cumsum(axis=-2)
        cdf = table.sum(axis=-1)[..., grid_indices]
        below, batch_mass = table[..., grid_indices[:n_influences], :], table[..., -1:, :]
        influences = below - cdf[..., :n_influences, None] * batch_mass
        return cdf, influences * compute_bessel_factor(n_draws)

"""A grid that covers the draws of one or two parameters, however skewed or correlated."""

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.backend.kernel.bound_transforms import infer_unconstraining_transform


class EvaluationGrid:
    """A product grid on an unconstrained, whitened scale.

    Attributes
    ----------
    axes : list of array
        The nodes along each whitened axis.
    nodes : array of shape (*lengths of the axes, n_parameters)
        The grid's points on the scale of the draws.
    """

    def __init__(self, draws: FloatArray, n_nodes: int) -> None:
        """Cover `draws` with about `n_nodes` nodes along each axis."""
        self._transform = infer_unconstraining_transform(draws)
        factor = np.linalg.cholesky(np.atleast_2d(np.cov(self._transform.forward(draws).T)))
        self._whitener = np.linalg.inv(factor)
        # Half of the nodes are quantiles. The others are evenly spaced, to cover gaps and tails.
        levels = np.linspace(0, 1, n_nodes // 2)
        self.axes = [
            np.union1d(np.quantile(axis, levels), axis.min() + np.ptp(axis) * levels[1:-1])
            for axis in self.whiten_points(draws).T
        ]
        mesh = np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1)
        unconstrained = mesh.reshape(-1, len(factor)) @ factor.T
        self.nodes = self._transform.backward(unconstrained)[0].reshape(mesh.shape)

    def whiten_points(self, points: FloatArray) -> FloatArray:
        """Return `points` on the scale of `axes`; NaN beyond a bound."""
        with np.errstate(invalid="ignore"):
            return np.asarray(self._transform.forward(points) @ self._whitener.T)

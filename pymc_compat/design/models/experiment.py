"""The log densities that one run of a design adds to a model."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pymc_compat._typing import FloatArray
from pymc_compat.design.models.latents import RowwiseQuadrature
from pymc_compat.errors import ModelError
from pymc_compat.numerics import log_arithmetic as logs

if TYPE_CHECKING:
    from pymc_compat.backend.experiments.compiled_model import ExperimentModel, OutcomeRecords


@dataclass(frozen=True)
class Experiment:
    """A design under one model.

    Its latent variables are integrated out by `quadrature`. If that is None they are treated as
    parameters: they have `latent_shapes`, and fill the columns of a point from `first_column` on.
    """

    model: ExperimentModel
    design: FloatArray
    quadrature: RowwiseQuadrature | None = None
    latent_shapes: tuple[tuple[int, ...], ...] = ()
    first_column: int = 0
    has_dependent_rows: bool = False

    def compute_log_densities(
        self, points: FloatArray, outcomes: OutcomeRecords
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log prior of any latent columns, and the log likelihood.

        `points` has the shape (outcome, column) or (outcome, point, column). There may instead be
        one outcome for all.
        """
        zeros = np.zeros(points.shape[:-1])
        points = points if points.ndim == 3 else points[:, None]
        if self.quadrature:
            log_likelihood = self.quadrature.compute_log_likelihood(points, outcomes)
            return zeros, log_likelihood.reshape(zeros.shape)
        latents, start = [], self.first_column
        for shape in self.latent_shapes:
            stop = start + math.prod(shape)
            latents.append(points[..., start:stop].reshape(*points.shape[:2], *shape))
            start = stop
        densities = self.model.compute_log_densities(points, self.design, outcomes, latents)
        log_prior, log_likelihood = map(logs.replace_nonfinite_with_neg_inf, densities)
        return log_prior.reshape(zeros.shape), log_likelihood.reshape(zeros.shape)


def is_likelihood_separable(
    model: ExperimentModel, points: FloatArray, first_design: FloatArray, second_design: FloatArray
) -> bool:
    """Return whether the likelihood of the stacked designs is the product of their likelihoods.

    The model must have no latent variables. It is tested at four of `points`.
    """
    stacked_design, points = np.concatenate([first_design, second_design]), points[:4]
    try:
        outcomes, _ = model.simulate_outcomes(points, stacked_design, np.random.default_rng(0))
    except ModelError:  # A model with a fixed number of rows describes one complete experiment.
        return True
    shapes = {name: outcomes.dtype[name].shape for name in outcomes.dtype.names or ()}
    if any(shape[:1] != (len(stacked_design),) for shape in shapes.values()):
        return True

    def compute_log_likelihood(rows: slice) -> FloatArray:
        design = stacked_design[rows]
        dtype = [(name, float, (len(design), *shape[1:])) for name, shape in shapes.items()]
        selected = np.empty(len(points), dtype)
        for name in shapes:
            selected[name] = outcomes[name][:, rows]
        return Experiment(model, design).compute_log_densities(points, selected)[1]

    split = len(first_design)
    separate = compute_log_likelihood(slice(split)) + compute_log_likelihood(slice(split, None))
    return bool(np.allclose(separate, compute_log_likelihood(slice(None)), rtol=1e-5, atol=1e-5))

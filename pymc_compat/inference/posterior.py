"""The weighted draws that the engine returns, for one input or for a block of inputs.

Every method orders its draws so that `N_BATCHES` consecutive batches measure their error.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis, DiagnosticCode, Severity
from pymc_compat._typing import ArrayDict, BoolArray, FloatArray, IntArray
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel
from pymc_compat.numerics.batch_means import assign_batches, compute_bessel_factor
from pymc_compat.numerics.montecarlo.importance_weights import (
    compute_importance_ess,
    resample_systematic,
)

IMPROPER_POSTERIOR = DiagnosticCode(
    "improper_posterior",
    Severity.FAILURE,
    "the posterior is improper: {names} has a flat prior that the data do not determine",
)
UNIDENTIFIED_PARAMETER = DiagnosticCode(
    "unidentified_parameter", Severity.NOTE, "{names} has a flat prior and no data"
)


class Method(StrEnum):
    """The method that produced a posterior's draws."""

    REWEIGHTING = "reweighting"
    LAPLACE = "Laplace importance sampling"
    ADAPTIVE = "adaptive importance sampling"
    NESTED_LAPLACE = "nested Laplace importance sampling"
    SMC = "tempered SMC"
    MCMC = "MCMC"
    NONE = "none"


def estimate_weighted_means(values: Any, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return means along the last axis, with their batch-means standard errors."""
    draw_count = weights.shape[-1]
    starts = np.flatnonzero(np.diff(assign_batches(draw_count), prepend=-1))
    # A draw outside the support has no weight, and may have a NaN value.
    totals = np.add.reduceat(weights * np.where(weights == 0, 0, values), starts, axis=-1)
    means = totals.sum(axis=-1)
    influences = totals - means[..., None] * np.add.reduceat(weights, starts, axis=-1)
    return means, np.linalg.norm(influences, axis=-1) * compute_bessel_factor(draw_count)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The weighted draws of one input. If it has `failed`, all its numbers are NaN.

    Attributes
    ----------
    model : WeightedModel
    inputs : ModelInputs
        A batch of one.
    points : array of shape (draw, dimension)
    weights : array of shape (draw,)
        They sum to one.
    log_normalizer, log_normalizer_mcse : float
        The log marginal likelihood and its error; NaN if it was not estimated.
    mode_count : int
        The modes of non-negligible mass that were found.
    diagnosis : Diagnosis
    method : Method
    diverging : array of shape (draw,)
    """

    model: WeightedModel
    inputs: ModelInputs
    points: FloatArray
    weights: FloatArray
    log_normalizer: float
    log_normalizer_mcse: float
    mode_count: int
    diagnosis: Diagnosis
    method: Method
    diverging: BoolArray

    @classmethod
    def from_points(
        cls, model: WeightedModel, inputs: ModelInputs, points: FloatArray
    ) -> Posterior:
        """Wrap equally weighted MCMC draws of the posterior of `inputs`, in chain order."""
        weights, diverging = np.full(len(points), 1 / len(points)), np.zeros(len(points), bool)
        summary = np.nan, np.nan, 1, NO_DIAGNOSIS, Method.MCMC
        return cls(model, inputs, points, weights, *summary, diverging)

    @property
    def failed(self) -> bool:
        """Whether no method gave a verified fit."""
        return self.method is Method.NONE

    @property
    def ess(self) -> float:
        """The effective sample size of the weights, which ignores autocorrelation."""
        return float(compute_importance_ess(self.weights))

    @cached_property
    def log_likelihoods(self) -> FloatArray:
        """Each group's log likelihood, of shape (draw, group)."""
        return np.asarray(self.model.compute_log_densities(self.points, self.inputs)[1][0])

    def compute_variables(self, names: Iterable[str]) -> ArrayDict:
        """Return free variables and Deterministics, each of shape (draw, ...)."""
        values = self.model.compute_variables(self.points, self.inputs, names)
        return {name: array[0] for name, array in values.items()}

    def estimate_mean(self, values: Any) -> tuple[float, float]:
        """Return the mean of one value per draw, and its MCSE."""
        mean, mcse = estimate_weighted_means(values, self.weights)
        return float(mean), float(mcse)

    def resample(self, size: int, rng: np.random.Generator) -> Posterior:
        """Return `size` equally weighted draws. The batches stay in order, and copies adjacent."""
        if self.failed:
            indices = np.zeros(size, np.int64)
        else:
            order = np.arange(len(self.weights))
            if self.method is not Method.MCMC:
                # Thinning a Sobol sequence at regular intervals would select a biased subset.
                order = np.lexsort([rng.random(len(order)), assign_batches(len(order))])
            indices = order[np.sort(resample_systematic(self.weights[order], size, rng))]
        weights = np.full(size, np.nan if self.failed else 1 / size)
        points, diverging = self.points[indices], self.diverging[indices]
        return replace(self, points=points, weights=weights, diverging=diverging)


@dataclass(frozen=True, eq=False)
class PosteriorBlock:
    """The posteriors of several inputs that have one method and one draw count.

    The attributes are those of `Posterior`, with a leading axis of inputs. `indices` gives the
    position of each in the batch that was fitted.
    """

    model: WeightedModel
    indices: IntArray
    inputs: ModelInputs
    points: FloatArray
    weights: FloatArray
    log_normalizers: FloatArray
    log_normalizer_mcse: FloatArray
    mode_counts: IntArray
    diagnoses: tuple[Diagnosis, ...]
    method: Method
    diverging: BoolArray
    _variables: ArrayDict = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, row: int) -> Posterior:
        return Posterior(
            self.model,
            self.inputs[row],
            self.points[row],
            self.weights[row],
            float(self.log_normalizers[row]),
            float(self.log_normalizer_mcse[row]),
            int(self.mode_counts[row]),
            self.diagnoses[row],
            self.method,
            self.diverging[row],
        )

    def select_inputs(self, is_selected: BoolArray) -> PosteriorBlock:
        """Return the block of some of the inputs."""
        if is_selected.all():
            return self
        rows = np.flatnonzero(is_selected)
        return PosteriorBlock(
            self.model,
            self.indices[rows],
            self.inputs[rows],
            self.points.mT[rows].mT,
            self.weights[rows],
            self.log_normalizers[rows],
            self.log_normalizer_mcse[rows],
            self.mode_counts[rows],
            tuple(self.diagnoses[row] for row in rows),
            self.method,
            self.diverging[rows],
            {name: values[rows] for name, values in self._variables.items()},
        )

    @property
    def failed(self) -> bool:
        """Whether no method gave a verified fit, for every input of the block."""
        return self.method is Method.NONE

    @cached_property
    def ess(self) -> FloatArray:
        """The effective sample size of each input's weights, which ignores autocorrelation."""
        return compute_importance_ess(self.weights)

    @cached_property
    def log_likelihoods(self) -> FloatArray:
        """Each group's log likelihood, of shape (input, draw, group)."""
        return self.model.compute_log_densities(self.points, self.inputs)[1]

    def compute_variables(self, names: Iterable[str]) -> ArrayDict:
        """Return free variables and Deterministics of shape (input, draw, ...), computed once."""
        requested = list(names)
        if missing := [name for name in requested if name not in self._variables]:
            self._variables.update(self.model.compute_variables(self.points, self.inputs, missing))
        return {name: self._variables[name] for name in requested}

    def estimate_means(self, values: Any) -> tuple[FloatArray, FloatArray]:
        """Return the mean of `values` (input, draw) for each input, and its MCSE."""
        return estimate_weighted_means(values, self.weights)

    def estimate_probabilities(self, event: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return the probability of `event` (input, draw), and its MCSE.

        The MCSE is at least half the weight of a typical draw, even if no draw is on one side.
        """
        probabilities, mcse = self.estimate_means(event)
        return probabilities.clip(0, 1), np.maximum(mcse, 0.5 / self.ess)

    def compute_quantiles(self, values: FloatArray, probs: FloatArray) -> FloatArray:
        """Return quantiles of `values` (input, draw), of shape (input, probability)."""
        order = np.argsort(values, axis=1)
        weights = np.take_along_axis(self.weights, order, axis=1)
        is_below = weights.cumsum(axis=1)[:, None] < np.asarray(probs)[:, None]
        ranks = np.minimum(is_below.sum(axis=2), order.shape[1] - 1)
        quantiles = np.take_along_axis(values, np.take_along_axis(order, ranks, axis=1), axis=1)
        return np.where(self.failed, np.nan, quantiles)

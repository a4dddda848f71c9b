"""Reject a model that is far from a fit's draws, naming the variables that differ."""

import math
from typing import Any

import numpy as np

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray
from pymc_compat.backend.kernel.layout import to_draw_matrix
from pymc_compat.backend.kernel.log_kernel import LogKernel
from pymc_compat.errors import ModelError
from pymc_compat.inputs.source import Source
from pymc_compat.numerics.montecarlo.perturbation_gains import (
    find_movable_columns,
    iterate_perturbation_gains,
)

# These bound the cost, at 4 perturbations × 8 columns × 256 draws = 8,192 kernel evaluations.
_MAX_TESTED_DRAWS = 256
_MAX_TESTED_COLUMNS = 8
# Heuristics. With fewer draws, only the support is tested: the standard error would be unreliable.
MIN_TESTED_DRAWS = 128
# Standard errors by which the mean log density must rise; high, as there are up to 32 tests.
_CRITICAL_Z = 5
# A rise below this is rounding error, even if its standard error is 0.
_MIN_LOG_DENSITY_GAIN = 1e-6
# Fraction of draws that may lie outside the support, as rounded draws at a boundary can.
MAX_FRACTION_OUTSIDE_SUPPORT = 0.01

# Pairs of a shift, in standard deviations, and a scale factor, by description.
_PERTURBATIONS = {
    "shifting them by 0.5 SD": [(-0.5, 1), (0.5, 1)],
    "rescaling them by 0.8 or 1.25": [(0, 0.8), (0, 1.25)],
}
# Statistics that only an MCMC sampler records in ``sample_stats``, under ArviZ's and PyMC's names.
_MCMC_STATISTICS = ("diverging", "acceptance_rate", "accept", "accept_rate", "nstep_in")


def can_be_approximation(source: Source, model: Any) -> bool:
    """Return whether the fit's record allows that its draws only approximate `model`.

    It does not if an MCMC sampler made them, or if they were fitted to data that `model` lacks.
    """
    statistics = source.get_sibling_group("sample_stats") or ()
    constants = source.get_sibling_group("constant_data") or ()
    is_mcmc = any(name in statistics for name in _MCMC_STATISTICS)
    return not is_mcmc and all(name in model.named_vars for name in constants)


def require_draws_in_support(source: Source, kernel: LogKernel) -> None:
    """Raise `ModelError` if `kernel` is minus infinity at more than a few of the draws."""
    fraction_outside = np.mean(kernel.evaluate(_select_tested_draws(kernel)) == -np.inf)
    if fraction_outside > MAX_FRACTION_OUTSIDE_SUPPORT:
        raise ModelError(
            f"{fraction_outside:.0%} of the draws of {source.name} have no density under its "
            "model. Pass the model that was sampled."
        )


def require_draws_match_kernel(source: Source, kernel: LogKernel) -> None:
    """Raise `ModelError` if the draws cannot have come from `kernel`."""
    draws = to_draw_matrix(kernel.layout.template)
    if len(draws) < MIN_TESTED_DRAWS:
        return
    is_movable = find_movable_columns(draws, (draws % 1).any(axis=0))
    columns = np.flatnonzero(is_movable)
    columns = columns[:: max(1, math.ceil(len(columns) / _MAX_TESTED_COLUMNS))]
    for description, perturbations in _PERTURBATIONS.items():
        results = iterate_perturbation_gains(
            kernel.evaluate, draws, is_movable, columns, np.array(perturbations), _MAX_TESTED_DRAWS
        )
        significant_gains = {
            column: gains.max()
            for column, gains, errors in results
            if (gains > _CRITICAL_Z * errors + _MIN_LOG_DENSITY_GAIN).any()
        }
        if significant_gains:
            variable_names = kernel.layout.column_variable_names
            names = dict.fromkeys(variable_names[column] for column in significant_gains)
            raise ModelError(
                f"The draws of {format_names(names)} in {source.name} do not match the model: "
                f"{description} raises the mean log density by "
                f"{max(significant_gains.values()):.3g} (more than {_CRITICAL_Z} standard errors). "
                "Pass the model that was sampled, with the data and priors that it had then, or "
                "omit the model to use the draws alone."
            )


def _select_tested_draws(kernel: LogKernel) -> FloatArray:
    draws = to_draw_matrix(kernel.layout.template)
    return draws[np.linspace(0, len(draws) - 1, min(len(draws), _MAX_TESTED_DRAWS), dtype=int)]

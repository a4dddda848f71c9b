"""Diagnostics of each scalar parameter's marginals: convergence, flatness and the prior."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from pymc_compat._diagnostics import (
    CHAINS_DISAGREE,
    CONSTANT,
    FEW_EFFECTIVE_DRAWS,
    NO_DIAGNOSIS,
    Diagnosis,
    DiagnosticCode,
    Severity,
    combine_diagnoses,
)
from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.backend.sampling.chains import DIVERGENCES
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.inputs.source import Source
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.measures.verdicts import FAILED_CHECKS
from pymc_compat.numerics.convergence_diagnostics import (
    compute_bulk_ess,
    compute_r_hat,
    compute_rank_influences,
)
from pymc_compat.numerics.density.univariate.marginal import Marginal
from pymc_compat.numerics.hpd.comparison import to_marginal

# One list per parameter of a chunk. The functions that compute columns append to it.
type ChunkDiagnoses = list[list[Diagnosis]]

# The warning thresholds of Vehtari et al. (2021), which ArviZ also uses.
MIN_BULK_ESS, MAX_R_HAT = 400, 1.01
# Beyond these a fit has failed its checks, and supports no verdict. An ESS of 100 leaves three
# effective draws per batch, too few for an MCSE. The fraction of divergent draws is a heuristic.
FAILURE_BULK_ESS, FAILURE_R_HAT, FAILURE_DIVERGENT_FRACTION = 100, 1.05, 0.01
# The variable of ``sample_stats`` that marks divergent draws: in ArviZ, Stan and Turing.
_DIVERGENCE_VARIABLES = ("diverging", "divergent__", "numerical_error")
# With fewer draws, the sampling noise of R-hat alone exceeds MAX_R_HAT.
MIN_DRAWS_FOR_R_HAT = 100
# The median and the ends of the central 90% interval, which compare a posterior with its prior.
_QUANTILE_LEVELS = np.array([0.05, 0.5, 0.95])

FLAT_DENSITY = DiagnosticCode(
    "flat_density", Severity.NOTE, "{source} is flat, so cells nest around its median"
)
FLAT_MASS_FUNCTION = DiagnosticCode(
    "flat_mass_function", Severity.NOTE, "{source} is flat, so cells share its values"
)
PRIOR_DOMINATES = DiagnosticCode("prior_dominates", Severity.NOTE, "prior dominates {source}")


def diagnose_sampling(source: Source, marginals: Sequence[Marginal]) -> list[Diagnosis]:
    """Diagnose each marginal of `source` that is constant, or has a low ESS or a high R-hat."""
    if source.draws is None:
        diagnoses = [NO_DIAGNOSIS] * len(marginals)
    else:
        diagnoses = _diagnose_convergence(source.draws, marginals)
    diagnoses = [
        CONSTANT() if marginal.kind == "constant" else diagnosis
        for marginal, diagnosis in zip(marginals, diagnoses, strict=True)
    ]
    return [diagnosis and diagnosis.with_context(f" in {source.name}") for diagnosis in diagnoses]


def find_constant_parameters(chunk: Sequence[Parameter], *sources: str) -> BoolArray:
    """Mark the parameters that are constant in any of `sources`, and so have no partition."""
    return np.array(
        [
            any(to_marginal(parameter.get_marginal(name)).kind == "constant" for name in sources)
            for parameter in chunk
        ]
    )


class Diagnoser:
    """Runs the checks of every matched input on chunks of parameters."""

    def __init__(self, matched: MatchedInputs) -> None:
        """Count each input's divergences, and compute the quantiles of any ``prior`` group."""
        self._matched = matched
        self._divergences = {
            name: _diagnose_divergences(source) for name, source in matched.sources.items()
        }
        self._prior_quantiles = {
            name: _compute_prior_quantiles(matched, prior)
            for name, source in matched.sources.items()
            if (prior := source.get_sibling_group("prior")) is not None
        }

    def __call__(self, chunk: Sequence[Parameter], partitioned: Sequence[str]) -> ChunkDiagnoses:
        """Diagnose each parameter. `partitioned` names the inputs whose HPD cells are used."""
        diagnoses: ChunkDiagnoses = [[] for _ in chunk]
        for name, source in self._matched.sources.items():
            marginals = [to_marginal(parameter.get_marginal(name)) for parameter in chunk]
            for row, parameter, marginal, sampling_diagnosis in zip(
                diagnoses, chunk, marginals, diagnose_sampling(source, marginals), strict=True
            ):
                if checks := [
                    item for item in (self._divergences[name], sampling_diagnosis) if item
                ]:
                    row += checks
                    if any(map(_exceeds_failure_threshold, checks)):
                        row.append(FAILED_CHECKS(source=name))
                if marginal.is_flat and name in partitioned:
                    code = FLAT_MASS_FUNCTION if marginal.kind == "discrete" else FLAT_DENSITY
                    row.append(code(source=name))
                if name in self._prior_quantiles and _is_dominated_by_prior(
                    marginal, self._prior_quantiles[name][parameter.index]
                ):
                    row.append(PRIOR_DOMINATES(source=name))
        return diagnoses


def _diagnose_divergences(source: Source) -> Diagnosis:
    """Count the divergent transitions among the selected draws, if the fit records them."""
    statistics = source.get_sibling_group("sample_stats")
    if statistics is None or source.group == "prior":
        return NO_DIAGNOSIS
    name = next((name for name in _DIVERGENCE_VARIABLES if name in statistics), None)
    if name is None:
        return NO_DIAGNOSIS
    flags = statistics[name]
    for dim in {"chain", "draw"} & set(flags.indexes) & set(source.dataset.indexes):
        flags = flags.isel({dim: flags.get_index(dim).isin(source.dataset.get_index(dim))})
    if not (count := np.count_nonzero(flags.to_numpy() > 0)):
        return NO_DIAGNOSIS
    return DIVERGENCES(count=count, fraction=count / flags.size).with_context(f" in {source.name}")


def _exceeds_failure_threshold(diagnosis: Diagnosis) -> bool:
    """Return whether an ESS, R-hat or fraction of divergent draws in `diagnosis` is a failure."""
    return any(
        item.values.get("ess", np.inf) < FAILURE_BULK_ESS
        or item.values.get("r_hat", 1) > FAILURE_R_HAT
        or item.values.get("fraction", 0) > FAILURE_DIVERGENT_FRACTION
        for item in diagnosis.diagnostics
    )


def _diagnose_convergence(draws: xr.Dataset, marginals: Sequence[Marginal]) -> list[Diagnosis]:
    """Check the bulk ESS and the rank-normalized split R-hat of each marginal."""
    chain_count = draws.sizes["chain"]
    draw_count = chain_count * draws.sizes["draw"]
    influences = compute_rank_influences(marginals)
    # n_effective accounts for unequal weights and repeated draws; 0.5 absorbs its rounding error.
    ess_values = np.minimum(
        compute_bulk_ess(influences), [marginal.n_effective + 0.5 for marginal in marginals]
    )
    r_hats = compute_r_hat(influences, chain_count, draw_count)
    has_r_hat = draw_count >= MIN_DRAWS_FOR_R_HAT
    return [
        combine_diagnoses(
            [
                FEW_EFFECTIVE_DRAWS(ess=ess) if ess < MIN_BULK_ESS else NO_DIAGNOSIS,
                CHAINS_DISAGREE(r_hat=r_hat) if has_r_hat and r_hat > MAX_R_HAT else NO_DIAGNOSIS,
            ]
        )
        for ess, r_hat in zip(ess_values.tolist(), r_hats.tolist(), strict=True)
    ]


def _is_dominated_by_prior(posterior: Marginal, prior_quantiles: FloatArray) -> bool:
    """Return whether the data neither doubled the prior's precision nor left its central 90%."""
    lower, median, upper = posterior.quantile(_QUANTILE_LEVELS)
    prior_lower, _, prior_upper = prior_quantiles
    is_wide = upper - lower > (prior_upper - prior_lower) / 2**0.5 > 0
    return bool(is_wide and prior_lower <= median <= prior_upper)


def _compute_prior_quantiles(matched: MatchedInputs, prior: xr.Dataset) -> FloatArray:
    """Return an array of shape (parameter, quantile), with NaN where there are no prior draws."""
    blocks = []
    for name, shape in matched.shapes.items():
        quantiles = np.full((len(_QUANTILE_LEVELS), *shape.values()), np.nan)
        if name in prior and set(prior[name].dims) == {"chain", "draw", *shape}:
            draws = prior[name].assign_coords({dim: prior.get_index(dim) for dim in shape})
            labels = {dim: matched.template.get_index(dim).to_numpy() for dim in shape}
            draws = draws.reindex(labels).transpose("chain", "draw", *shape).astype(float)
            quantiles = np.quantile(draws, _QUANTILE_LEVELS, axis=(0, 1), method="nearest")
        blocks.append(quantiles.reshape(len(_QUANTILE_LEVELS), -1).T)
    return np.concatenate(blocks)

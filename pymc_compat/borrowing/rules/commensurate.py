"""A commensurate prior: the history has its own parameters, tied to those of the current study."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_compat._formatting import format_names
from pymc_compat._random import derive_child_seed
from pymc_compat._typing import FloatArray, IntArray, Names
from pymc_compat._validation import validate_names
from pymc_compat.backend.offset_terms import build_offset_terms, copy_in_point_order
from pymc_compat.backend.weighted_model.model import WeightedModel, get_weighted_model
from pymc_compat.borrowing.rules.distributions import compute_prior_quantiles, format_distribution
from pymc_compat.borrowing.rules.fixed import PreparedFixedRule
from pymc_compat.borrowing.rules.problem import BorrowingProblem, set_weights
from pymc_compat.borrowing.scalars import get_scalar_index
from pymc_compat.errors import InputError, ModelError

OFFSET_NAME, OFFSET_DIMENSION = "historical_offset", "shared_parameter"
# The ESS of the fit that sets the default scales, which then have a relative error under 1%.
SCALE_ESS = 8000
# The SD is integrated out over cells of this width in its logarithm, between these quantiles.
LOG_SD_STEP, MAX_SD_CELLS = 0.3, 100
SD_QUANTILES = np.array([0.02, 1 - 1e-6])


@dataclass(frozen=True)
class CommensurateRule:
    """Give the history its own copy of the shared parameters, and estimate how far it lies.

    On the unconstrained scale, each copy is the current study's parameter plus a normal offset with
    an SD of its own. The model's prior stays on the current study's parameters. The offsets are in
    the posterior as ``historical_offset``.

    Parameters
    ----------
    var_names : str or sequence of str, optional
        The free variables, or elements such as ``"beta[age]"``, to copy. By default, every
        continuous one on which both likelihoods depend. The others are pooled.
    sd_prior : continuous SciPy distribution on [0, ∞), optional
        The prior of each SD, in the parameter's unconstrained units. The default does not depend on
        units: a gamma prior on the precision makes each offset Cauchy, with the historical data's
        standard error of that parameter, given the others, as its scale.

    References
    ----------
    Hobbs, Sargent and Carlin (2012), Commensurate priors for incorporating historical information
    in clinical trials using general and generalized linear models.
    """

    var_names: Names | None = None
    sd_prior: Any = None

    def __post_init__(self) -> None:
        if self.var_names is not None:
            object.__setattr__(
                self, "var_names", tuple(validate_names(self.var_names, "var_names"))
            )
        if self.sd_prior is not None:
            _validate_sd_prior(self.sd_prior)

    @property
    def name(self) -> str:
        """The rule's label in tables and plots."""
        return "commensurate"

    @property
    def description(self) -> str:
        """The rule and its settings, for reports."""
        names = "the shared parameters" if self.var_names is None else format_names(self.var_names)
        offsets = (
            "Cauchy offsets on the scale of the historical standard errors"
            if self.sd_prior is None
            else f"normal offsets with SD ~ {format_distribution(self.sd_prior)}"
        )
        return f"a commensurate prior on {names}, with {offsets}"

    def prepare(self, problem: BorrowingProblem) -> PreparedFixedRule:
        """Build the model with the offsets."""
        problem.require_history(self.name)
        model, draft = problem.model, copy_in_point_order(problem.model)
        if OFFSET_NAME in draft.named_vars:
            raise ModelError(f"CommensurateRule adds {OFFSET_NAME!r}; rename that variable.")
        labels, columns = self._select_coordinates(problem)
        draft.add_coord(OFFSET_DIMENSION, labels)
        with draft:
            offsets = self._create_offsets(problem, columns)
            terms, data = problem.roles.historical, problem.first_trial_data
            graphs = build_offset_terms(model, draft, terms, data, columns, offsets)
            for term, graph in zip(terms, graphs, strict=True):
                pm.Potential(f"{term} at {OFFSET_NAME}", graph)

        *studies, current = model.groups.items()
        # A term in no group would count as prior, so the originals are in a group of power 0.
        groups: dict[str, Any] = {"replaced": [term for term in terms if term not in current[1]]}
        for study, weights in studies:
            groups[study] = {f"{term} at {OFFSET_NAME}": x for term, x in weights.items()}
        extended = replace(
            get_weighted_model(draft, groups | dict([current])),
            initial_values=model.initial_values | {OFFSET_NAME: np.zeros(len(columns))},
            intercept_offsets=model.intercept_offsets,
        )
        powers = np.append(0.0, np.ones(len(model.groups)))
        pilots = replace(
            problem.pilot_trials, powers=np.tile(powers, (len(problem.pilot_trials), 1))
        )
        return PreparedFixedRule(
            problem.create_engine(extended, pilots), powers, np.full(1, np.nan)
        )

    def _select_coordinates(self, problem: BorrowingProblem) -> tuple[list[str], IntArray]:
        """Return the labels and columns of the coordinates to copy."""
        owners, labels = _label_coordinates(problem.model)
        is_shared = problem.dependencies[:, :-1].any(axis=1) & problem.dependencies[:, -1]
        columns = np.flatnonzero(is_shared & ~problem.model.graph.is_discrete)
        if not len(columns):
            raise ModelError(
                "CommensurateRule needs a continuous parameter on which both the historical and "
                "the current likelihood depend, and the model has none. If the studies are linked "
                "by a hierarchical prior, use RobustMixtureRule."
            )
        if self.var_names is not None:
            choices = dict.fromkeys(name for i in columns for name in (owners[i], labels[i]))
            requested = list(self.var_names)
            if not requested or not choices.keys() >= set(requested):
                raise ModelError(
                    f"var_names of CommensurateRule must name continuous free variables that the "
                    f"studies share, not {requested}. Choose from: {format_names(choices)}."
                )
            columns = columns[[owners[i] in requested or labels[i] in requested for i in columns]]
        return [labels[i] for i in columns], columns

    def _create_offsets(self, problem: BorrowingProblem, columns: IntArray) -> Any:
        if self.sd_prior is None:
            scales = _estimate_conditional_sds(problem)[columns]
            return pm.Cauchy(OFFSET_NAME, 0, scales, dims=OFFSET_DIMENSION)
        probabilities, sds = _discretize_sd_prior(self.sd_prior)
        return pm.NormalMixture(OFFSET_NAME, probabilities, 0 * sds, sds, dims=OFFSET_DIMENSION)


def _validate_sd_prior(prior: Any) -> None:
    try:
        lower, quantiles = prior.support()[0], compute_prior_quantiles(prior, SD_QUANTILES)
        is_valid = np.ndim(lower) == 0 and lower >= 0 and (prior.pdf(quantiles) >= 0).all()
    except AttributeError, TypeError, ValueError:
        is_valid = False
    if not is_valid or not 0 < quantiles[0] <= quantiles[1] < np.inf:
        raise InputError(
            "sd_prior must be a continuous SciPy distribution of positive values, such as "
            f"scipy.stats.halfnorm(scale=0.5), not {format_distribution(prior)}."
        )


def _discretize_sd_prior(prior: Any) -> tuple[FloatArray, FloatArray]:
    """Return the probability and the median of each cell of the SD."""
    lower, upper = compute_prior_quantiles(prior, SD_QUANTILES)
    count = min(int(np.log(upper / lower) / LOG_SD_STEP) + 2, MAX_SD_CELLS)
    cdf = np.unique([0, *prior.cdf(np.geomspace(lower, upper, count)), 1])
    return np.diff(cdf), compute_prior_quantiles(prior, (cdf[1:] + cdf[:-1]) / 2)


def _label_coordinates(model: WeightedModel) -> tuple[list[str], list[str]]:
    """Return each coordinate's variable and label. A simplex has one fewer than its elements."""
    owners, labels = [], []
    for name, value in model.initial_values.items():
        elements = get_scalar_index(model).labels_by_variable[name]
        owners += [name] * value.size
        labels += (
            elements if len(elements) == value.size else [f"{name}#{i}" for i in range(value.size)]
        )
    return owners, labels


def _estimate_conditional_sds(problem: BorrowingProblem) -> FloatArray:
    """Return each coordinate's SD given the others, in the posterior of the history alone."""
    inputs = set_weights(problem.pilot_trials[0], 1.0, current=0.0)
    (fit,) = problem.engine.fit(inputs, derive_child_seed(problem.seed, 4), min_ess=SCALE_ESS)
    if fit.failed:
        raise ModelError(
            "The default sd_prior of CommensurateRule needs a fit of the historical data alone, "
            f"but {fit.diagnosis}. Pass sd_prior, or give the model proper priors."
        )
    points, weights = fit.points[fit.weights > 0], fit.weights[fit.weights > 0]
    is_defined = np.isfinite(points).all(axis=0) & (np.ptp(points, axis=0) > 0)
    covariance = np.atleast_2d(np.cov(points[:, is_defined].T, aweights=weights))
    sds = np.full(len(is_defined), np.nan)
    sds[is_defined] = np.diag(np.linalg.inv(covariance)) ** -0.5
    return sds

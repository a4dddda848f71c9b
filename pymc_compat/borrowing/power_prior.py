"""Raise chosen likelihoods of a model to a power."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray, Historical, RowWeights
from pymc_compat._validation import validate_power_weights
from pymc_compat.backend.data_roles import DataRoles, assign_data_roles
from pymc_compat.backend.discounted_model import build_discounted_model, uncenter_intercepts
from pymc_compat.backend.log_concavity import has_log_concave_posterior
from pymc_compat.backend.weighted_model.adapters import to_pymc_model
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import get_weighted_model
from pymc_compat.errors import InputError, ModelError
from pymc_compat.inference.dominant_mode import find_dominant_mode
from pymc_compat.inference.engine import InferenceEngine
from pymc_compat.inference.posterior import IMPROPER_POSTERIOR, UNIDENTIFIED_PARAMETER, Posterior


def power_prior(
    model: Any,
    historical: Historical,
    a0: ArrayLike | Mapping[Any, float],
    *,
    current: Any = None,
    row_weights: RowWeights | None = None,
) -> pm.Model:
    r"""Return a copy of a pooled model in which the historical data are discounted.

    The posterior of the new model is proportional to
    :math:`\pi(\theta)\, L(\theta \mid D_1) \prod_k L(\theta \mid D_{0k})^{a_{0k}}`.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        The ordinary model of all the data. It is not changed.
    historical : str, sequence of str or dict
        The observed variables or Potentials that hold historical data, one for each study. For a
        variable that also has current rows, ``{name: Boolean mask of its historical rows}``, or
        ``{name: {study: mask}}`` for several studies. For a Bambi model it may also be a column
        of its data: a Boolean one that marks the historical rows, or one of study labels.
    a0 : float, sequence of float or dict
        A weight in [0, 1] for all the studies, or one for each, in order or by name. 0 removes
        the data and 1 leaves them as they are.
    current : optional
        With a column of study labels, the label of the current study.
    row_weights : dict of str to array_like, optional
        By observed variable or Potential, a non-negative weight for each row. It multiplies `a0`
        in historical rows, and applies as it is in the others.

    Returns
    -------
    pymc.Model
        For ``pm.sample``. A discounted variable ``y`` becomes the Potential ``y_weighted``. If the
        posterior has several modes, the initial values are those of the mode of greatest mass.
        Bambi's ``Intercept`` is uncentered, as Bambi reports it.

    Raises
    ------
    ModelError
        If a name is not that of data, no current data are left, or a weight of 0 makes the
        posterior improper.

    Notes
    -----
    The likelihood is weighted given every latent variable. Where a study has a random effect of
    its own, a small weight can still borrow nearly everything; `power_sweep` measures how much.
    Missing historical values are integrated out before weighting.

    NUTS stays in the mode where it starts. `sample_posterior` and `PowerSweep.posterior` sample
    every mode in proportion to its mass.

    References
    ----------
    Ibrahim and Chen (2000), Power prior distributions for regression models. Shi (2017),
    section 4.2.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_compat as pc
    >>> with pm.Model() as pooled:
    ...     rate = pm.Beta("rate", 1, 1)
    ...     _ = pm.Binomial("now", 20, rate, observed=7)
    ...     _ = pm.Binomial("before", 100, rate, observed=30)
    >>> discounted = pc.power_prior(pooled, "before", 0.5)
    >>> discounted.observed_RVs, discounted.potentials
    ([now], [before_weighted])
    """
    roles = require_historical_data(assign_data_roles(model, historical, current, row_weights))
    powers = np.append(_resolve_study_weights(model, roles, a0), 1.0)
    pymc_model, groups = to_pymc_model(model), roles.build_groups(by_study=True)
    weighted, inputs = get_weighted_model(pymc_model, groups), ModelInputs(powers[None])
    if not powers.all() and weighted.graph.is_flat.any():
        require_proper_fit(InferenceEngine(weighted, inputs, 0).fit(inputs, 0, min_ess=1)[0])
    discounted = build_discounted_model(pymc_model, list(zip(powers, groups.values(), strict=True)))
    if not has_log_concave_posterior(pymc_model):
        for name, value in (find_dominant_mode(weighted, inputs) or {}).items():
            discounted.set_initval(discounted[name], value)
    if model is not pymc_model:
        uncenter_intercepts(discounted, get_weighted_model(model, groups))
    return discounted


def require_historical_data(roles: DataRoles) -> DataRoles:
    """Return `roles`; raise `InputError` if it has no historical study."""
    if not roles.studies:
        raise InputError("historical must name one or more variables, not None.")
    return roles


def require_proper_fit(fit: Posterior) -> None:
    """Raise `ModelError` if `fit`, which excludes historical data, is improper."""
    if fit.diagnosis.has_code(IMPROPER_POSTERIOR, UNIDENTIFIED_PARAMETER):
        names = [
            item.values["names"]
            for item in fit.diagnosis.diagnostics
            if item.code in (IMPROPER_POSTERIOR, UNIDENTIFIED_PARAMETER)
        ]
        raise ModelError(
            f"At a0 = 0 the posterior is improper: {format_names(names)} has a flat prior that, in "
            "whole or in part, the remaining data do not determine. Give it a proper prior."
        )


def _resolve_study_weights(model: Any, roles: DataRoles, a0: Any) -> FloatArray:
    if hasattr(a0, "keys"):
        a0 = roles.order_by_study(model, a0, "a0")
    weights = validate_power_weights(a0)
    if np.ndim(a0) and len(weights) != len(roles.studies):
        raise InputError(
            f"a0 must be one weight, or one for each of {format_names(roles.studies)}, but has "
            f"{len(weights)}. To try many weights, use power_sweep."
        )
    return np.broadcast_to(weights, len(roles.studies))

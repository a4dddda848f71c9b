"""The normalized power prior, in which the weight a0 is a parameter with a prior."""

from concurrent.futures import Executor
from typing import Any

import xarray as xr

from pymc_compat._typing import Historical, RandomSeed, RowWeights
from pymc_compat.borrowing.rules.normalized import NormalizedRule
from pymc_compat.borrowing.rules.sample_posterior import sample_posterior
from pymc_compat.borrowing.rules.weight_support import validate_weight_prior


def normalized_power_prior(
    model: Any,
    historical: Historical,
    a0_prior: Any = None,
    *,
    current: Any = None,
    row_weights: RowWeights | None = None,
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    target_accept: float = 0.8,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    r"""Sample the joint posterior of the parameters and the weight of the historical data.

    The joint prior is :math:`\pi(a_0)\, \pi(\theta) L(\theta \mid D_0)^{a_0} / c(a_0)`, where
    :math:`c(a_0) = \int \pi(\theta) L(\theta \mid D_0)^{a_0} d\theta`.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        The ordinary model of all the data. It is not changed.
    historical : str, sequence of str or dict
        The historical data, as for `power_sweep`. They share one weight; `sample_posterior` can
        give each study its own.
    a0_prior : continuous SciPy distribution on [0, 1], optional
        Uniform by default.
    current : str or sequence of str, optional
        All the current data. It is needed only if the model has Potentials that might be either
        data or prior.
    row_weights : dict, optional
        As for `power_sweep`.
    draws, chains, tune, target_accept, random_seed, progressbar
        As for ``pm.sample``.
    executor : concurrent.futures.Executor, optional
        Where to run the analysis, which is one job. The result does not depend on it.

    Returns
    -------
    DataTree
        As from `sample_posterior`. Its posterior includes ``a0``. ``attrs["diagnosis"]`` is empty
        or repeats the warning.

    Raises
    ------
    EstimationError
        If one of the underlying fits failed its checks.

    Warns
    -----
    CompatWarning
        If one of the underlying fits passed with a warning, such as a few divergences.

    Notes
    -----
    The model is fitted at a few weights with and without the current data, on a logarithmic grid
    that extends as close to 0 as the posterior of the weight requires. Reweighting those fits
    gives :math:`c(a_0)` and that posterior, and the result is resampled from them. Its chains are
    therefore not Markov chains: judge convergence by the diagnosis, not by their R-hat. A flat
    prior is allowed wherever :math:`c(a_0)` is finite for every positive weight.

    References
    ----------
    Duan, Ye and Smith (2006), Evaluating water quality using power priors to incorporate historical
    information.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> ntp, kociba = map(pc.datasets.benchmark_dose, ["ntp", "kociba"])
    >>> model = pc.models.benchmark_dose(ntp, kociba)
    >>> fit = pc.normalized_power_prior(model, "historical", random_seed=1, progressbar=False)
    >>> bool(fit.posterior["a0"].median() < 0.3)
    True
    """
    return sample_posterior(
        model,
        historical,
        NormalizedRule(validate_weight_prior(a0_prior)),
        row_weights=row_weights,
        current=current,
        draws=draws,
        chains=chains,
        tune=tune,
        target_accept=target_accept,
        random_seed=random_seed,
        progressbar=progressbar,
        executor=executor,
    )

"""The log kernel of a fit, and its normalizing constant."""

from typing import Any

import xarray as xr

from pymc_compat.backend.kernel.layout import to_draw_matrix
from pymc_compat.backend.kernel.selection import get_log_kernel
from pymc_compat.backend.kernel.stationarity import require_stationary_draws
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.inputs.source import SAMPLE_DIMS, resolve_source
from pymc_compat.measures.estimate import Estimate
from pymc_compat.measures.joint.normalizer_estimation import estimate_normalizer
from pymc_compat.numerics.batch_means import compute_standard_error


def log_kernel(fit: Any, at: Any = None, *, group: str = "posterior") -> xr.DataArray:
    r"""Evaluate a fit's log kernel, at its own draws or at another fit's.

    The kernel is :math:`q(\theta) = \pi(\theta) L(\theta \mid D)`, Potentials included, on the
    scale of the parameters as they are named. Unlike a sampler's ``lp`` it has no Jacobian. It is
    minus infinity outside the support, which includes constraints such as an ordering.

    Parameters
    ----------
    fit : Fit
        Draws with their model or their ``log_kernel`` function.
    at : draws, optional
        Where to evaluate it, matched by name and label. By default, at the fit's own draws.
    group : str
        The group to take from a DataTree.

    Returns
    -------
    DataArray
        With the dimensions chain and draw.

    Raises
    ------
    ModelError
        If the model does not belong to the fit's draws.

    References
    ----------
    Shi, D. (2017). *Statistical Methods for Information Assessment and Data Compatibility with
    Applications*, remark 3.4.1.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> fit = pc.Fit({"mu": [0.1, -0.4, 1.2]}, log_kernel=lambda draws: -draws["mu"] ** 2 / 2)
    >>> pc.log_kernel(fit, {"mu": [1.0, 2.0]}).values
    array([[-0.5, -2. ]])
    """
    kernel = get_log_kernel(resolve_source("fit", fit, group))
    draws = kernel.layout.template
    if at is not None:
        selection = Selection(list(kernel.layout.columns), group=group)
        draws = match_inputs({"fit": draws, "at": at}, selection).sources["at"].dataset
    values = kernel.evaluate(to_draw_matrix(draws)).reshape(draws.sizes["chain"], -1)
    coords = {dim: draws.indexes[dim] for dim in SAMPLE_DIMS if dim in draws.indexes}
    return xr.DataArray(values, coords, SAMPLE_DIMS, name="log_kernel")


def log_normalizer(
    fit: Any,
    *,
    method: str = "bridge",
    max_iter: int = 1000,
    group: str = "posterior",
    random_seed: int = 0,
) -> Estimate:
    r"""Estimate the log of a kernel's integral: the log marginal likelihood, for a model.

    .. math:: \log c = \log \int \pi(\theta) L(\theta \mid D) \, d\theta

    The integral is taken on an unconstrained scale, over continuous parameters only. The draws must
    have visited every mode, and the value means little if a prior is improper.

    Parameters
    ----------
    fit : Fit
        Draws with their model or their ``log_kernel`` function.
    method : {"bridge", "partition"}
        ``"bridge"`` is bridge sampling to a normal distribution, with the kernel made symmetric.
        ``"partition"`` is the partition weighted kernel estimator on spherical shells :math:`A_k`,

        .. math:: \frac{1}{\hat c} = \frac{\frac1T \sum_t \sum_k \omega_k 1\{\theta_t \in A_k\}
                  / q(\theta_t)}{\sum_k \omega_k V(A_k)},

        whose error is several times as large.
    max_iter : int
        If the bridge has not converged by then, the value is NaN and the diagnosis says so.
    group : str
        The group to take from a DataTree.
    random_seed : int
        Seeds the extra points at which the kernel is evaluated. It is fixed by default, so that
        the same draws give the same answer.

    Returns
    -------
    Estimate

    Raises
    ------
    ModelError
        If the draws do not follow the kernel, as those of ADVI may not.

    References
    ----------
    Shi, D. (2017). *Statistical Methods for Information Assessment and Data Compatibility with
    Applications*, section 2.3.

    Examples
    --------
    Seven successes in twenty trials; the integral is B(8, 14), whose logarithm is -14.30.

    >>> import numpy as np
    >>> import pymc_compat as pc
    >>> draws = {"p": np.random.default_rng(0).beta(8, 14, size=4000)}
    >>> fit = pc.Fit(draws, log_kernel=lambda d: 7 * np.log(d["p"]) + 13 * np.log1p(-d["p"]))
    >>> round(pc.log_normalizer(fit).value, 2)
    -14.3
    """
    source = resolve_source("fit", fit, group)
    estimate = estimate_normalizer(source, method, max_iter, random_seed)
    require_stationary_draws(source, get_log_kernel(source), "the estimate of the normalizer")
    return Estimate(
        estimate.value, float(compute_standard_error(estimate.batch_influences)), estimate.diagnosis
    )

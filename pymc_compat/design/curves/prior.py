"""The prior that a class of curves puts on the parameters of its Gaussian process."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from pymc_compat._random import create_generator
from pymc_compat._typing import FloatArray
from pymc_compat._validation import factorize_covariance, validate_choice, validate_vector
from pymc_compat.design.curves.covariance import compute_covariance_rows
from pymc_compat.design.curves.curve import Curve, validate_noise_sd
from pymc_compat.design.curves.fitting import fit_prior_moments
from pymc_compat.errors import InputError

# Bounds the covariance matrix of `CurvePrior.simulate` to 800 MB.
MAX_SIMULATED_TIMES = 10_000

KERNEL_PARAMETER_NAMES = {
    "periodic": ("mean", "log_sigma", "log_beta", "log_period"),
    "squared_exponential": ("mean", "log_sigma", "log_length"),
}


def _get_parameter_names(kernel: str) -> tuple[str, ...]:
    validate_choice("kernel", kernel, KERNEL_PARAMETER_NAMES)
    return KERNEL_PARAMETER_NAMES[kernel]


class CurvePrior:
    """A class of curves: a normal prior on a Gaussian process's mean and log kernel parameters.

    Parameters
    ----------
    kernel : {"periodic", "squared_exponential"}
        At a lag t, σ² exp(-β sin²(πt / τ)) with parameters (μ, log σ, log β, log τ), or
        σ² exp(-t² / (2ℓ²)) with parameters (μ, log σ, log ℓ).
    mean : array
        The prior mean of those parameters.
    cov : array
        Their prior covariance. It may be singular; zero fixes them.

    Examples
    --------
    >>> import numpy as np
    >>> CurvePrior("periodic", [0, 0, 0.5, 1], 0.04 * np.eye(4)).parameter_names
    ('mean', 'log_sigma', 'log_beta', 'log_period')
    """

    def __init__(self, kernel: str, mean: Any, cov: Any) -> None:
        self.kernel = kernel
        self.parameter_names = names = _get_parameter_names(kernel)
        self.mean = validate_vector(mean, "mean", len(names), f"parameter ({', '.join(names)})")
        self.cov_factor = factorize_covariance(cov, "cov", len(names))
        self.cov = self.cov_factor @ self.cov_factor.T
        # Given the kernel parameters, the process mean (the level) is normal. Its residual
        # variance is added to the kernel, which integrates it out without particles.
        level_row, kernel_rows = self.cov_factor[0], self.cov_factor[1:]
        residual_row = level_row - level_row @ np.linalg.pinv(kernel_rows) @ kernel_rows
        self.level_variance = float(residual_row @ residual_row)
        self._particle_factor = np.vstack([level_row - residual_row, kernel_rows])

    def __repr__(self) -> str:
        moments = zip(self.parameter_names, self.mean, np.sqrt(np.diag(self.cov)), strict=True)
        listed = ", ".join(f"{name}={mean:.3g}±{sd:.2g}" for name, mean, sd in moments)
        return f"CurvePrior({self.kernel}: {listed})"

    @classmethod
    def fit(
        cls,
        curves: Iterable[Any],
        kernel: str = "periodic",
        *,
        random_seed: int | np.random.Generator | None = None,
    ) -> CurvePrior:
        """Fit the prior to curves that are known to be of this class.

        The prior maximises the marginal likelihood of the curves, by Monte Carlo EM, and is then
        inflated for the error of its mean. Periods are searched down to a tenth of the mean gap
        between observations.

        Parameters
        ----------
        curves : iterable of (times, values, noise_sd)
            At least two curves of 5 to 200 points. `noise_sd` is one number or one per point.
        kernel : {"periodic", "squared_exponential"}
        random_seed : int or Generator, optional
        """
        _get_parameter_names(kernel)
        validated = [
            Curve.from_input(curve, f"curves[{index}]") for index, curve in enumerate(curves)
        ]
        if len(validated) < 2 or min(len(np.unique(curve.times)) for curve in validated) < 5:
            raise InputError("curves must hold at least two curves, each with five distinct times")
        return cls(kernel, *fit_prior_moments(kernel, validated, create_generator(random_seed)))

    def transform_particles(self, particles: FloatArray) -> FloatArray:
        """Map rows of standard normal variables to rows of parameters.

        Column 0 is the conditional mean of the level given the kernel parameters, and
        `level_variance` is its conditional variance.
        """
        return self.mean + particles @ self._particle_factor.T

    def simulate(
        self, times: Any, noise_sd: Any, random_seed: int | np.random.Generator | None = None
    ) -> FloatArray:
        """Return noisy observations of one new curve of this class, at up to 10,000 `times`."""
        rng = create_generator(random_seed)
        times = validate_vector(times, "times")
        if len(times) > MAX_SIMULATED_TIMES:
            raise InputError(
                f"times has {len(times):,} values; the limit is {MAX_SIMULATED_TIMES:,}"
            )
        noise_sds = validate_noise_sd(noise_sd, "noise_sd", len(times))
        normals = rng.standard_normal((1, self.cov_factor.shape[1]))
        parameters = self.mean + normals @ self.cov_factor.T
        covariance = compute_covariance_rows(self.kernel, parameters, times, noise_sds)[..., 0]
        deviations = np.linalg.cholesky(covariance) @ rng.standard_normal(len(times))
        return np.asarray(parameters[0, 0] + deviations)

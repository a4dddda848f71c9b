"""Select a fit's log kernel, importing PyMC only if the fit has a model."""

from pymc_compat.backend.kernel.log_kernel import LogKernel, build_function_kernel, get_pymc_model
from pymc_compat.errors import InputError
from pymc_compat.inputs.source import Source


def get_log_kernel(source: Source, *, allow_approximation: bool = False) -> LogKernel:
    """Return the log kernel of all of a fit's parameters, nuisance parameters included.

    A model that is far from the draws raises `ModelError`. With `allow_approximation` it does so
    only if the fit's record rules out an approximation, and the caller must test the draws.
    """
    if callable(function := source.fit.log_kernel):
        return build_function_kernel(source, function, source.dataset)
    if get_pymc_model(source) is None:
        raise InputError(
            f"The log kernel of {source.name} must be evaluated at new points. "
            "Pass pc.Fit(draws, model) or pc.Fit(draws, log_kernel=function)."
        )
    if source.weights is not None:
        raise InputError(
            f"With log_weights, the draws of {source.name} no longer follow its model. "
            "Pass the kernel of the weighted draws as log_kernel=, or drop log_weights=."
        )
    from pymc_compat.backend.kernel.binding import get_model_kernel

    return get_model_kernel(source, allow_approximation=allow_approximation)

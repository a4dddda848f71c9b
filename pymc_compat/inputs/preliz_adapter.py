"""Convert a PreliZ distribution to a SciPy one, without importing PreliZ."""

from typing import Any

import numpy as np

from pymc_compat.errors import InputError

# The continuous forms of these have point masses, which no SciPy class represents.
_MIXED_TYPE_NAMES = ("Censored", "Hurdle")


def is_preliz_distribution(data: object) -> bool:
    """Return whether the class of `data`, or one of its bases, is defined by PreliZ."""
    return any(base.__module__.startswith("preliz.") for base in type(data).__mro__)


def convert_preliz_distribution(name: str, distribution: Any) -> Any:
    """Return a frozen SciPy distribution that calls the methods of `distribution`."""
    from scipy import stats

    type_name = type(distribution).__name__
    if not distribution.is_frozen:
        raise InputError(f"{name} is a PreliZ {type_name} with no parameters; give their values.")
    if type_name == "MvNormal":
        return stats.multivariate_normal(distribution.mu, distribution.cov)
    is_discrete = distribution.kind == "discrete"
    if (type_name in _MIXED_TYPE_NAMES and not is_discrete) or np.ndim(distribution.mean()):
        raise InputError(
            f"{name} is a PreliZ {type_name}, which has point masses or several dimensions; "
            "pass draws from it instead."
        )

    def delegate(method_name: str) -> Any:
        return lambda _, x: getattr(distribution, method_name)(x)

    density = "pmf" if is_discrete else "pdf"
    methods = {f"_{method}": delegate(method) for method in ("cdf", "sf", "ppf", "isf")} | {
        f"_{density}": delegate("pdf"),
        f"_log{density}": delegate("logpdf"),
        "_stats": lambda _: (distribution.mean(), distribution.var(), None, None),
    }
    family = type(type_name, (stats.rv_discrete if is_discrete else stats.rv_continuous,), methods)
    lower, upper = map(float, distribution.support)
    return family(a=lower, b=upper, name=type_name)()

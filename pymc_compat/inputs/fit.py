"""The `Fit` container: draws with their model, log kernel or weights."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import xarray as xr
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Draws together with their model, their log kernel or their weights.

    Parameters
    ----------
    data : DataTree, Dataset, DataArray, dict, DataFrame, array or path
        The draws, in any form that the measures take.
    model : pymc.Model, optional
        The model that was sampled. Joint measures then rank draws by its kernel.
    log_kernel : callable or array, optional
        A function from a Dataset of draws to their log kernel (log prior plus log likelihood,
        with no Jacobian), or its values at the fit's own draws.
    log_weights : array, optional
        One unnormalised log importance weight per draw.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_compat as pc
    >>> draws = np.random.default_rng(0).normal(size=4000)
    >>> shifted = pc.Fit(draws, log_weights=0.5 * draws)  # N(0.5, 1)
    """

    data: Any
    model: Any = None
    _: KW_ONLY
    log_kernel: Callable[[xr.Dataset], ArrayLike] | ArrayLike | None = None
    log_weights: ArrayLike | None = None

    def __repr__(self) -> str:
        optional_fields = ("model", "log_kernel", "log_weights")
        set_fields = [name for name in optional_fields if getattr(self, name) is not None]
        return f"Fit({', '.join([type(self.data).__name__, *set_fields])})"

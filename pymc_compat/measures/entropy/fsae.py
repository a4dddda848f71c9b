"""The fractional size adjusted entropy and its generalisation (Shi 2017, chapter 2)."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pymc_compat._diagnostics import Diagnosis
from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError
from pymc_compat.inputs.matching import Selection
from pymc_compat.measures.entropy.input_distributions import (
    SuppliedLogNormalizer,
    evaluate_distributions,
)
from pymc_compat.measures.entropy.labeled_results import (
    ESTIMATE_FIELDS,
    ResultColumns,
    stack_rows,
    to_result_fields,
)
from pymc_compat.measures.estimate import Estimate
from pymc_compat.numerics.entropy.log_density_distribution import (
    LogDensityDistribution,
    is_guaranteed_nonnegative,
)

# The dimension and the values of each order that is not a scalar, by the order's name.
type OrderCoords = Mapping[str, tuple[str, FloatArray]]

# Limits the time of one call: each order takes a quadrature or a pass over the draws.
MAX_ORDERS = 10_000


@dataclass(frozen=True, eq=False)
class EntropyEstimate(Estimate):
    """An `Estimate` of FSAE or GFSAE, with what is known about the choice of orders.

    Attributes
    ----------
    usable_k : (lower, upper)
        The open interval of k, or of k2, on which the value exists and, for draws, on which its
        estimate is reliable. Each limit is labelled like the input.
    nonnegative : bool, DataArray or Dataset
        Whether the orders guarantee a value of at least zero, which they do if E f^k1 <= E f^k2.
        From draws, that must hold by two standard errors.
    """

    usable_k: tuple[Any, Any]
    nonnegative: Any


def fsae(
    data: Any,
    k: ArrayLike = 1,
    *,
    joint: bool = False,
    given: Any = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    sample_dims: Hashable | Sequence[Hashable] | None = None,
) -> EntropyEstimate:
    r"""Measure how uneven a density is, whatever its location and scale.

    .. math:: \mathrm{FSAE}(X, k) = -k \, E \log f(X) + \log E f^k(X)

    It is never negative, is 0 for a flat density, and adds over independent parameters. Any normal
    has :math:`(k - \log(1 + k)) / 2` for each dimension. It changes under a nonlinear map, such as
    from σ to log σ. Where :math:`\int f^{1+k}` diverges it is infinite, and `diagnosis` says so.

    Parameters
    ----------
    data : DataTree, Dataset, DataArray, dict, DataFrame, array, path, Fit or distribution
        For kernel values without their draws, pass ``pc.Fit(None, log_kernel=values)``.
    k : float or array, default 1
        The order. Several orders add a dimension ``k`` to the result.
    joint : bool, default False
        Give one value for `var_names`, or else the free variables, taken together. It comes from
        the kernel of a `Fit` that has one, and otherwise from an estimate of the density.
    given : str, list or draws, optional
        Condition on these variables, or single parameters such as ``"beta[0]"``, and average over
        them. For an array or a multivariate normal, pass integer positions.
    var_names, filter_vars, group, coords, sample_dims
        As in `summary`.

    Returns
    -------
    EntropyEstimate

    References
    ----------
    Shi, D. (2017). *Statistical Methods for Information Assessment and Data Compatibility with
    Applications*, sections 2.1 and 2.3. Dissertation, University of Connecticut.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> round(pc.fsae(stats.norm(3, 10)).value, 4)
    0.1534
    >>> result = pc.fsae(stats.gamma(0.5), k=[0.5, 1])
    >>> result.value.values.round(3), result.usable_k
    (array([0.373,   inf]), (-1.0, 1.0))
    """
    orders = validate_orders("k", k)
    if orders.ndim > 1:
        raise InputError(f"k must be a number or a list of numbers, not of shape {orders.shape}.")
    selection = Selection(var_names, filter_vars, group, coords, sample_dims)
    results = _evaluate_orders(data, orders, orders, selection, joint, given, None)
    return _to_entropy_estimate(results, {"k": ("k", orders)} if orders.ndim else {})


def gfsae(
    data: Any,
    k1: ArrayLike,
    k2: ArrayLike,
    *,
    joint: bool = False,
    given: Any = None,
    log_normalizer: float | Estimate | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    sample_dims: Hashable | Sequence[Hashable] | None = None,
) -> EntropyEstimate:
    r"""Measure the unevenness and the spread of a density together.

    .. math:: \mathrm{GFSAE}(X, k_1, k_2) = -k_1 E \log f(X) + \log E f^{k_2}(X)
              = \mathrm{FSAE}(X, k_2) + (k_1 - k_2) H(X)

    Unless the orders are equal, it depends on the units of X and can be negative; `nonnegative`
    in the result says whether the orders rule that out. The orders (1, 0) give Shannon's entropy
    H, and (0, α - 1) give 1 - α times Rényi's.

    Parameters
    ----------
    data, joint, given
        As in `fsae`.
    k1, k2 : float or array
        They broadcast as in NumPy. One list adds a dimension of its own name, two lists of equal
        length are pairs along ``k``, and a column with a row is a grid over ``k1`` and ``k2``.
    log_normalizer : float or Estimate, optional
        The log integral of the kernel, for ``joint=True``. It is estimated by
        `pymc_compat.log_normalizer` if the fit has a model or a kernel function, and must be
        given if it has only kernel values.
    var_names, filter_vars, group, coords, sample_dims
        As in `summary`.

    Returns
    -------
    EntropyEstimate

    References
    ----------
    Shi, D. (2017). *Statistical Methods for Information Assessment and Data Compatibility with
    Applications*, sections 2.2 and 5.4. Dissertation, University of Connecticut.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> narrow, wide = (pc.gfsae(stats.norm(0, sd), 1, 2) for sd in (0.1, 1))
    >>> round(narrow.value, 2), narrow.nonnegative, round(wide.value, 2), wide.nonnegative
    (1.33, True, -0.97, False)
    """
    k1, k2 = validate_orders("k1", k1), validate_orders("k2", k2)
    order_coords = _infer_order_coords(k1, k2)
    selection = Selection(var_names, filter_vars, group, coords, sample_dims)
    results = _evaluate_orders(data, k1, k2, selection, joint, given, log_normalizer)
    return _to_entropy_estimate(results, order_coords)


def validate_orders(name: str, orders: ArrayLike) -> FloatArray:
    """Return the argument `name` as a non-empty array of finite floats."""
    array = np.asarray(orders)
    if array.dtype.kind not in "iuf" or not array.size or not np.isfinite(array).all():
        raise InputError(f"{name} must be a finite number or an array of them, not {orders!r}.")
    return array.astype(float)


def _infer_order_coords(k1: FloatArray, k2: FloatArray) -> OrderCoords:
    """Return the coordinates of the result: pairs, one list of orders, or a grid."""
    orders = {"k1": k1, "k2": k2}
    if k1.ndim == k2.ndim == 1 and k1.shape == k2.shape:
        return {name: ("k", values) for name, values in orders.items()}
    if k1.ndim + k2.ndim <= 1:
        return {name: (name, values) for name, values in orders.items() if values.ndim}
    for names in (("k1", "k2"), ("k2", "k1")):
        column, row = (orders[name] for name in names)
        if column.shape == (column.size, 1) and row.shape in ((row.size,), (1, row.size)):
            return {name: (name, orders[name].ravel()) for name in names}
    raise InputError(
        f"k1 and k2 have the shapes {k1.shape} and {k2.shape}. Pass lists of equal length "
        "for pairs, or k1[:, None] and k2 for a grid."
    )


def _evaluate_orders(
    data: Any,
    k1: FloatArray,
    k2: FloatArray,
    selection: Selection,
    joint: bool,
    given: Any,
    log_normalizer: SuppliedLogNormalizer,
) -> ResultColumns:
    if (order_count := np.broadcast(k1, k2).size) > MAX_ORDERS:
        raise InputError(f"{order_count:,} orders were requested; the limit is {MAX_ORDERS:,}.")
    k1, k2 = np.broadcast_arrays(k1, k2)
    pairs = list(zip(k1.ravel().tolist(), k2.ravel().tolist(), strict=True))

    def evaluate(distribution: LogDensityDistribution, sampling: Diagnosis) -> dict[str, ArrayLike]:
        rows = [
            to_result_fields(distribution.compute_gfsae(*pair), sampling)
            | {"nonnegative": is_guaranteed_nonnegative(distribution, *pair)}
            for pair in pairs
        ]
        columns = {name: values.reshape(k1.shape) for name, values in stack_rows(rows).items()}
        min_order, max_order = distribution.valid_orders
        return {**columns, "min_order": min_order, "max_order": max_order}

    return evaluate_distributions(data, selection, evaluate, joint, given, log_normalizer)


def _to_entropy_estimate(results: ResultColumns, order_coords: OrderCoords) -> EntropyEstimate:
    template = xr.Dataset() if results.matched is None else results.matched.template

    def make_unique(name: str) -> str:
        """Append underscores while `name` is that of a variable or dimension of the input."""
        return make_unique(f"{name}_") if name in {*template.variables, *template.dims} else name

    dims = tuple(dict.fromkeys(make_unique(dim) for dim, _ in order_coords.values()))
    coords = {
        make_unique(name): xr.Variable(make_unique(dim), values)
        for name, (dim, values) in order_coords.items()
    }
    value, mcse, diagnosis, nonnegative = (
        results.label_column(name, dims).assign_coords(coords)
        if dims
        else results.label_column(name)
        for name in (*ESTIMATE_FIELDS, "nonnegative")
    )
    usable_k = (results.label_column("min_order"), results.label_column("max_order"))
    return EntropyEstimate(value, mcse, diagnosis, usable_k, nonnegative)

"""Compatibility of two fits, and the information gained by pooling."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from pymc_compat._typing import Columns
from pymc_compat._validation import (
    require_inputs,
    validate_alpha,
    validate_cell_probabilities,
    validate_choice,
)
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.measures.estimate import Estimate
from pymc_compat.measures.marginal.columns import (
    build_diagnosis_column,
    compute_compatibility_columns,
    compute_gain_columns,
)
from pymc_compat.measures.marginal.diagnosis import Diagnoser
from pymc_compat.measures.marginal.parameters import Parameter, tabulate_parameters
from pymc_compat.numerics.hpd.statistics import compute_region_levels

METHODS = ("auto", "shortest", "partition_weighted")


def compatibility(
    a: Any,
    b: Any,
    *,
    n_cells: int = 10,
    probs: ArrayLike | None = None,
    directed: bool = False,
    joint: bool = False,
    method: str = "auto",
    rename: Mapping[str, str] | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    sample_dims: Hashable | Sequence[Hashable] | None = None,
) -> Estimate:
    r"""Measure how well two posteriors agree, from 0 to 100 percent.

    The highest-density regions of `a` cut the parameter's range into K cells of probabilities p.
    If `b` puts probabilities q in them, and H is Shannon's entropy, then

    .. math:: M_K(b \mid a) = 100 \left(1 - \frac{|H(p) - H(q)|}{\log K}\right),

    and the compatibility is the mean of the two directions. Values are comparable only at equal K,
    dimension and scale. Unequal precision lowers M just as a shift does; `summary` shows the M to
    expect without any conflict.

    Parameters
    ----------
    a, b : DataTree, Dataset, DataArray, dict, DataFrame, array, path, Fit or SciPy distribution
        The two posteriors. For distributions the answer is exact.
    n_cells : int, default 10
        The number K of equally probable cells.
    probs : array, optional
        The probabilities of the cells from the densest outwards, in place of `n_cells`. With
        unequal ones, different posteriors can have M = 100.
    directed : bool, default False
        Return M(b | a) alone.
    joint : bool, default False
        Compare the selected parameters together, and not one by one.
    method : {"auto", "shortest", "partition_weighted"}
        How points are ranked by density. "shortest" is the dissertation's Step 2*, which assumes
        one mode, refuses ties, and is biased and noisy. "partition_weighted" is its estimator of
        the marginal density of one or two parameters, and needs fits with kernels.
    rename, var_names, filter_vars, group, coords, sample_dims
        As in `summary`.

    Returns
    -------
    Estimate

    References
    ----------
    Shi, D. (2017). *Statistical Methods for Information Assessment and Data Compatibility with
    Applications*, section 3.3. Dissertation, University of Connecticut.

    Examples
    --------
    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> round(pc.compatibility(stats.norm(0, 1), stats.norm(1, 1)).value, 2)
    94.07
    """
    cell_probs = validate_cell_probabilities(n_cells, probs)
    validate_choice("method", method, METHODS)
    selection = Selection(var_names, filter_vars, group, coords, sample_dims, rename)
    matched = match_inputs(require_inputs(a=a, b=b), selection)
    if joint or method == "partition_weighted":
        from pymc_compat.measures.joint import measures as joint_measures

        return joint_measures.estimate_joint_compatibility(
            matched, selection, cell_probs, directed, joint, method
        )
    diagnose = Diagnoser(matched)

    def compute_columns(chunk: list[Parameter]) -> Columns:
        columns = compute_compatibility_columns(
            chunk, ("a", "b"), cell_probs, compute_region_levels(cell_probs), directed, method
        )
        diagnoses = diagnose(chunk, ["a"] if directed else ["a", "b"])
        return columns | build_diagnosis_column(diagnoses)

    return _build_estimate(matched, tabulate_parameters(matched, compute_columns), "compat")


def information_gain(
    reference: Any,
    pooled: Any,
    *,
    n_cells: int = 10,
    alpha: float | None = None,
    probs: ArrayLike | None = None,
    joint: bool = False,
    method: str = "auto",
    rename: Mapping[str, str] | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    group: str = "posterior",
    coords: Mapping[str, Any] | None = None,
    sample_dims: Hashable | Sequence[Hashable] | None = None,
) -> Estimate:
    r"""Measure what adding data gains or loses, from -100 to 100 percent.

    With p and q the probabilities of `reference` and `pooled` in the reference's HPD cells,

    .. math:: I_{K,\alpha} = 100 \, \zeta \, \frac{|H(p) - H(q)|}{\log K},

    where ζ is +1 if `pooled` puts more than α in the reference's α HPD region, and -1 if less. The
    sign is discontinuous where that probability equals α; near such a point the MCSE covers both
    signs.

    Parameters
    ----------
    reference : DataTree, Dataset, DataArray, dict, DataFrame, array, path, Fit or distribution
        The posterior given some data.
    pooled : the same
        The posterior given those data and more.
    n_cells, probs, joint, method
        As in `compatibility`.
    alpha : float, optional
        The level that decides the sign. By default it is that of the first cell, 1/K.
    rename, var_names, filter_vars, group, coords, sample_dims
        As in `summary`.

    Returns
    -------
    Estimate

    References
    ----------
    Shi, D. (2017). *Statistical Methods for Information Assessment and Data Compatibility with
    Applications*, section 4.1. Dissertation, University of Connecticut.

    Examples
    --------
    Twice the data, with the same estimate:

    >>> import pymc_compat as pc
    >>> from scipy import stats
    >>> round(pc.information_gain(stats.norm(0, 1), stats.norm(0, 0.5**0.5), n_cells=2).value, 2)
    7.5
    """
    cell_probs = validate_cell_probabilities(n_cells, probs)
    alpha = validate_alpha(alpha, cell_probs)
    validate_choice("method", method, METHODS)
    selection = Selection(var_names, filter_vars, group, coords, sample_dims, rename)
    matched = match_inputs(require_inputs(reference=reference, pooled=pooled), selection)
    if joint or method == "partition_weighted":
        from pymc_compat.measures.joint import measures as joint_measures

        return joint_measures.estimate_joint_gain(
            matched, selection, cell_probs, alpha, joint, method
        )
    diagnose = Diagnoser(matched)

    def compute_columns(chunk: list[Parameter]) -> Columns:
        diagnoses = diagnose(chunk, ["reference"])
        columns = compute_gain_columns(chunk, diagnoses, cell_probs, alpha, method)
        return columns | build_diagnosis_column(diagnoses)

    return _build_estimate(matched, tabulate_parameters(matched, compute_columns), "gain")


def _build_estimate(matched: MatchedInputs, columns: Columns, name: str) -> Estimate:
    return Estimate(
        *(matched.label_like_input(columns[key]) for key in (name, f"mcse_{name}", "diagnosis"))
    )

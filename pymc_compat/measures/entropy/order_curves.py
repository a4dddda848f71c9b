"""FSAE and GFSAE over a grid of orders."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pymc_compat._typing import BoolArray, FloatArray
from pymc_compat.inputs.matching import Selection
from pymc_compat.measures.entropy.input_distributions import (
    SuppliedLogNormalizer,
    build_parameter_distribution,
    evaluate_distributions,
)
from pymc_compat.measures.marginal.parameters import Parameter
from pymc_compat.numerics.entropy.log_density_distribution import LogDensityDistribution

# A value of k₁ for each curve. None stands for FSAE, in which k₁ equals k₂.
type FirstOrders = Sequence[float | None]


class EntropyCurve(NamedTuple):
    """GFSAE at each order k₂, its MCSE, and whether the estimate has a diagnosis."""

    value: FloatArray
    mcse: FloatArray
    is_unreliable: BoolArray


def compute_marginal_entropy_curves(
    parameter: Parameter, name: str, first_orders: FirstOrders, orders: FloatArray
) -> list[EntropyCurve]:
    """Return one curve per first order, for one parameter of the input `name`."""
    distribution, _ = build_parameter_distribution(parameter, name)
    return _split_curves(_evaluate_orders(distribution, first_orders, orders))


def compute_joint_entropy_curves(
    data: Any,
    selection: Selection,
    log_normalizer: SuppliedLogNormalizer,
    first_orders: FirstOrders,
    orders: FloatArray,
) -> list[EntropyCurve]:
    """Return one curve per first order, for the joint distribution of the selected parameters."""
    result = evaluate_distributions(
        data,
        selection,
        lambda distribution, _: {"curves": _evaluate_orders(distribution, first_orders, orders)},
        joint=True,
        log_normalizer=log_normalizer,
    )
    return _split_curves(result.columns["curves"])


def _evaluate_orders(
    distribution: LogDensityDistribution, first_orders: FirstOrders, orders: FloatArray
) -> FloatArray:
    """Return an array with the axes (first order, order, field of `EntropyCurve`)."""
    estimates = [
        [distribution.compute_gfsae(k2 if k1 is None else k1, k2) for k2 in orders]
        for k1 in first_orders
    ]
    return np.array([[(e.value, e.mcse, bool(e.diagnosis)) for e in row] for row in estimates])


def _split_curves(table: FloatArray) -> list[EntropyCurve]:
    return [EntropyCurve(rows[:, 0], rows[:, 1], rows[:, 2] > 0) for rows in table]

"""Recognize generalized linear models, whose posterior has one mode under any likelihood powers."""

from functools import cache
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import ancestors
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_compat.backend.likelihood_terms import lacks_proper_density

# By family: the index of the parameter that may be a linear predictor, and its inverse link. With
# an unknown scale a normal likelihood has heavy tails, so every other parameter must be constant.
_PREDICTORS = {
    pm.Normal: (0, None),
    pm.Laplace: (0, None),
    pm.Bernoulli: (0, pt.sigmoid),
    pm.Binomial: (1, pt.sigmoid),
    pm.Poisson: (0, pt.exp),
}
# Each is log-concave on the scale on which it is sampled.
_PRIOR_FAMILIES = (pm.HalfNormal, pm.Exponential, pm.Gamma, pm.Beta, pm.Uniform)
_LINEAR_OPERATIONS = (
    *(TypeCastingOp, DimShuffle, Reshape, SpecifyShape, Subtensor, AdvancedSubtensor),
    *(Join, MakeVector, Sum),
)


def has_log_concave_posterior(model: pm.Model) -> bool:
    """Return whether each term is of a log-concave family, given an affine predictor."""
    free_rvs = set(model.free_RVs)

    @cache
    def is_constant(variable: Any) -> bool:
        return free_rvs.isdisjoint(ancestors([variable]))

    @cache
    def is_affine(variable: Any) -> bool:
        if variable in free_rvs or is_constant(variable):
            return True
        op, inputs = variable.owner.op, variable.owner.inputs
        varying = [x for x in inputs if not is_constant(x)]
        is_product = op == pt.mul or isinstance(getattr(op, "core_op", op), Dot)
        is_linear = (
            op in (pt.add, pt.sub, pt.neg, pt.identity)
            or isinstance(op, _LINEAR_OPERATIONS)
            or (is_product and len(varying) == 1)
            or (op == pt.true_div and is_constant(inputs[1]))
        )
        return is_linear and all(map(is_affine, varying))

    def is_log_concave(rv: Any) -> bool:
        op = rv.owner.op
        for family, (index, inverse_link) in _PREDICTORS.items():
            if isinstance(op, family):
                parameters = list(op.dist_params(rv.owner))
                predictor = parameters.pop(index)
                while predictor.owner and isinstance(
                    predictor.owner.op, (DimShuffle, TypeCastingOp)
                ):
                    predictor = predictor.owner.inputs[0]
                if predictor.owner and predictor.owner.op == inverse_link:
                    predictor = predictor.owner.inputs[0]
                return is_affine(predictor) and all(map(is_constant, parameters))
        has_family = isinstance(op, _PRIOR_FAMILIES) or lacks_proper_density(rv)
        return has_family and all(map(is_constant, rv.owner.inputs))

    if model.potentials or model.discrete_value_vars:
        return False
    return all(map(is_log_concave, model.basic_RVs))

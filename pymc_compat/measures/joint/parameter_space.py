"""The parameters of a joint measure, and each input's draws of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.backend.kernel.layout import to_draw_matrix
from pymc_compat.backend.kernel.log_kernel import get_pymc_model
from pymc_compat.errors import EstimationError, InputError, MatchError, ModelError
from pymc_compat.inputs.auxiliary import AUXILIARY_REASON
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.inputs.source import Source
from pymc_compat.inputs.units import UNITS_DIFFER_REASON, find_standardized_name
from pymc_compat.numerics.density.multivariate.crossfit import (
    CrossFittedDensity,
    fit_cross_fitted_density,
)
from pymc_compat.numerics.density.multivariate.normal import NormalMoments
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution

# Where a distribution needs draws, 2¹⁵ Sobol' points replace them: 8 times a default fit.
_LOG2_SOBOL_POINTS = 15
# Alternatives to a density estimate that failed: in general, and where the kernel was rejected.
_KERNEL_REMEDY = (
    "Or pass pc.Fit(draws, model) and compare all the free variables, which needs no estimate."
)
_MCMC_REMEDY = (
    "The estimate is needed because the draws do not follow the fit's kernel, as happens with "
    "ADVI, Laplace, Pathfinder or another model. Converged MCMC draws of the model need none."
)


@dataclass(frozen=True, eq=False)
class JointSpace:
    """Matched inputs, restricted to the variables of a joint measure.

    Attributes
    ----------
    matched : MatchedInputs
    kernel_mismatches : dict of bool
        For each input whose kernel has been tested, whether its draws do not follow the kernel.
    """

    matched: MatchedInputs
    kernel_mismatches: dict[str, bool] = field(default_factory=dict, init=False)
    _points: dict[str, FloatArray] = field(default_factory=dict, init=False)
    _densities: dict[tuple[str, bytes], CrossFittedDensity] = field(
        default_factory=dict, init=False
    )

    @property
    def variables(self) -> list[str]:
        """The names of the variables."""
        return [str(name) for name in self.matched.shapes]

    @property
    def column_variables(self) -> list[str]:
        """The name of the variable of each scalar parameter."""
        shapes = self.matched.shapes
        return [str(name) for name in shapes for _ in np.ndindex(*shapes[name].values())]

    def select_variables(self, variables: Sequence[str]) -> Self:
        """Return the space of a subset of the variables."""
        return self._select_elements(list(variables), {})

    def iterate_scalars(self) -> Iterator[Self]:
        """Yield the space of each scalar parameter."""
        for name, shape in self.matched.shapes.items():
            for element in np.ndindex(*shape.values()):
                indexers = {dim: [index] for dim, index in zip(shape, element, strict=True)}
                yield self._select_elements([str(name)], indexers)

    def get_points(self, name: str) -> FloatArray:
        """Return an input's draws as (draw, parameter), or Sobol' points of its distribution."""
        if name not in self._points:
            draws = self.matched.sources[name].draws
            matrix = self._generate_sobol_points(name) if draws is None else to_draw_matrix(draws)
            for index in np.flatnonzero(~np.isfinite(matrix).all(axis=0)).tolist():
                self.matched.validate_draws(name, index, matrix[:, index])
            self._points[name] = matrix
        return self._points[name]

    def get_weights(self, name: str) -> FloatArray | None:
        """Return the weights of the rows of `get_points`."""
        return self.matched.sources[name].weights

    def get_normal(self, name: str) -> NormalMoments | None:
        """Return the moments of an input that is a SciPy multivariate normal, or else None."""
        distribution = self.matched.sources[name].distribution
        if not hasattr(distribution, "dim"):
            return None
        if not hasattr(distribution, "cov_object"):
            raise InputError(f"{name} is multivariate but not normal; pass draws from it instead.")
        if distribution.dim != (dimension := len(self.matched.labels)):
            raise MatchError(
                f"{name} has {distribution.dim} dimensions, but there are {dimension} parameters."
            )
        if distribution.cov_object.rank < dimension:
            raise InputError(f"{name} has a singular covariance; drop its dependent dimensions.")
        return NormalMoments(distribution.mean, distribution.cov)

    def get_density_estimate(self, name: str, columns: IntArray) -> CrossFittedDensity:
        """Return the cross-fitted density of some `columns` of an input, which is fitted once."""
        key = (name, columns.tobytes())
        if key not in self._densities:
            points, weights = self.get_points(name)[:, columns], self.get_weights(name)
            labels = [self.matched.labels[column] for column in columns]
            try:
                self._densities[key] = fit_cross_fitted_density(points, weights, labels)
            except EstimationError as error:
                remedy = _MCMC_REMEDY if self.kernel_mismatches.get(name) else _KERNEL_REMEDY
                raise EstimationError(f"{name}: {error} {remedy}") from None
        return self._densities[key]

    def _select_elements(self, variables: list[str], indexers: dict[Any, list[int]]) -> Self:
        sources = dict(self.matched.sources)
        for name, source in sources.items():
            if source.draws is not None:
                sources[name] = replace(source, draws=source.draws[variables].isel(indexers))
        template = self.matched.template[variables].isel(indexers)
        return type(self)(replace(self.matched, sources=sources, template=template))

    def _generate_sobol_points(self, name: str) -> FloatArray:
        from scipy.stats import qmc

        sobol = qmc.Sobol(len(self.matched.labels), bits=50, rng=0)
        uniform = sobol.random_base2(_LOG2_SOBOL_POINTS)
        if (normal := self.get_normal(name)) is None:
            return ExactDistribution(self.matched.sources[name].distribution).ppf(uniform)
        return np.asarray(normal.mean + ndtri(uniform) @ np.linalg.cholesky(normal.covariance).T)


def select_joint_space(matched: MatchedInputs, selection: Selection) -> JointSpace:
    """Return the space of the variables in `var_names`, or else of the common free variables."""
    fits = {name: source.fit for name, source in matched.unselected_sources.items()}
    has_model = any(fit.model is not None for fit in fits.values())
    if has_model and AUXILIARY_REASON in matched.exclusion_reasons.values():
        # A model's density is that of all its free variables.
        matched = match_inputs(fits, selection, keep_auxiliary=True)
    space = JointSpace(matched)
    names = [selection.var_names] if isinstance(selection.var_names, str) else selection.var_names
    is_explicit = names is not None and not any(str(name).startswith("~") for name in names)
    derived: set[str] = set()
    for source in matched.unselected_sources.values():
        if source.draws is None or (model := get_pymc_model(source)) is None:
            continue
        new_names = {name: (selection.rename or {}).get(name, name) for name in model.named_vars}
        if not is_explicit:
            _require_free_variables(source, model)
            _require_comparable_units(space, model)
            derived.update(new_names[variable.name] for variable in model.deterministics)
        elif not selection.coords:
            selected = [name for name in new_names if new_names[name] in space.variables]
            _require_no_determined_variable(model, selected)
    if not is_explicit:
        derived -= set(_find_originals(space).values())
    if not derived:
        return space
    if not (free := [name for name in space.variables if name not in derived]):
        raise MatchError(
            f"The fits share no free variable, only {format_names(space.variables)}. "
            "Name those to compare jointly with var_names=."
        )
    return space.select_variables(free)


def build_dependence_error(label: str, predictors: Iterable[str]) -> InputError:
    """Return the error for a parameter `label` that is a function of `predictors`."""
    return InputError(
        f"{label!r} is determined by {format_names(predictors) or 'nothing but constants'}, so "
        "together they have no joint density. Name the free variables with var_names=, or pass "
        "pc.Fit(draws, model) and leave var_names= out."
    )


def _find_originals(space: JointSpace) -> dict[str, str]:
    """Return the variables in the data's units, by the standardized ones that they replace."""
    sources = list(space.matched.unselected_sources.values())
    return {
        standardized: name
        for name in space.variables
        if (standardized := find_standardized_name(name, sources))
    }


def _require_free_variables(source: Source, model: Any) -> None:
    if missing := [rv.name for rv in model.free_RVs if rv.name not in source.dataset.data_vars]:
        raise ModelError(
            f"{source.name} lacks draws of its model's free variables {format_names(missing)}. "
            "Pass the model that was sampled and keep them all (in Bambi, omit_offsets=False), or "
            "name the variables to compare jointly with var_names=."
        )


def _require_comparable_units(space: JointSpace, model: Any) -> None:
    """Reject a default set that would silently lose a free variable because its units differ."""
    from pymc_compat.backend.graph_dependencies import find_free_ancestors

    originals = _find_originals(space)
    derived = [node.name for node in model.deterministics if node.name in space.variables]
    if excluded := sorted(
        variable.name
        for variable in find_free_ancestors(model, derived)
        if space.matched.exclusion_reasons.get(variable.name) == UNITS_DIFFER_REASON
        and variable.name not in originals
    ):
        raise MatchError(
            f"The free variables {format_names(excluded)} are {UNITS_DIFFER_REASON}. Name those to "
            f"compare jointly with var_names=, from {format_names(space.variables)}."
        )


def _require_no_determined_variable(model: Any, names: list[str]) -> None:
    from pymc_compat.backend.determined_variables import find_determined_variable

    if dependence := find_determined_variable(model, names):
        raise build_dependence_error(*dependence)

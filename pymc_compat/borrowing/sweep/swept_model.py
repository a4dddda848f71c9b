"""The model of a sweep: its fits, their labels, and the signature that identifies it in a file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pymc_compat._random import derive_child_seed
from pymc_compat._typing import ArrayDict, FloatArray
from pymc_compat.backend.data_roles import DataRoles, assign_data_roles
from pymc_compat.backend.fingerprint import compute_fingerprint
from pymc_compat.backend.graphs import get_term_names
from pymc_compat.backend.initial_points import N_PROBE_POINTS, compute_initial_points
from pymc_compat.backend.model_description import describe_data, describe_model
from pymc_compat.backend.sampling.chains import SamplerSettings
from pymc_compat.backend.weighted_model.adapters import to_pymc_model
from pymc_compat.backend.weighted_model.inputs import ModelInputs
from pymc_compat.backend.weighted_model.model import WeightedModel, get_weighted_model
from pymc_compat.borrowing.sweep.record import Description, SweepRecord
from pymc_compat.errors import InputError
from pymc_compat.inference.engine import InferenceEngine
from pymc_compat.inference.posterior import Posterior
from pymc_compat.inference.refits import to_fit_datatree
from pymc_compat.inputs.censoring import MIN_CENSORED_FRACTION, get_censoring_limit_name
from pymc_compat.inputs.fit import Fit
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.inputs.matching import Selection, match_inputs
from pymc_compat.inputs.observations import is_per_observation
from pymc_compat.inputs.source import resolve_source

# The powers of the historical likelihood and of the current one.
type Powers = tuple[float, float]

HISTORICAL_ALONE: Powers = (1.0, 0.0)
SOURCE_NAME = "the model"


@dataclass(frozen=True, eq=False)
class PowerSampler:
    """Samples the posterior at any powers, with a seed that depends on nothing but the powers."""

    engine: InferenceEngine
    seed: int

    def __call__(self, powers: Powers) -> Posterior:
        """Return equally weighted draws, in chain order."""
        array = np.array([powers], float)
        seed = derive_child_seed(self.seed, *array[0].view(np.uint64).tolist())
        return self.engine.sample(ModelInputs(array), seed)[0]


@dataclass(frozen=True, eq=False)
class SweptModel:
    """A weighted model whose groups are the historical data and the current data.

    Attributes
    ----------
    weighted : WeightedModel
    roles : DataRoles
    var_names : sequence of str
        The variables to report: the free ones, the Deterministics that are not indexed by
        observation, and those that the user selected.
    """

    weighted: WeightedModel
    roles: DataRoles
    var_names: Sequence[str]

    @classmethod
    def create(cls, model: Any, roles: DataRoles, selection: Selection) -> Self:
        """Prepare a PyMC or Bambi model; raise `InputError` if `selection` does not apply to it."""
        weighted = get_weighted_model(model, roles.build_groups())
        original = to_pymc_model(model)
        names = [variable.name for variable in (*original.free_RVs, *original.deterministics)]
        return cls(weighted, roles, select_reported_variables(weighted, names, selection))

    @classmethod
    def restore(cls, model: Any, record: SweepRecord) -> Self | None:
        """Prepare the model of a saved sweep; return None if it is not the one that was swept."""
        settings, pymc_model = record.settings, to_pymc_model(model)
        selection = Selection(settings["var_names"], settings["filter_vars"])
        try:
            roles = (
                assign_data_roles(pymc_model, settings["historical"], settings["current"])
                if (fields := record.roles) is None
                else DataRoles(**fields)
            )
            swept = cls.create(model, roles, selection)
        except InputError:
            return None
        signature = swept.compute_signature(record.probe_points)
        # The tolerances allow for rounding differences between processors.
        is_equal = signature.shape == record.signature.shape and np.allclose(
            signature, record.signature, rtol=1e-9, atol=1e-6, equal_nan=True
        )
        return swept if is_equal else None

    @property
    def scalar_count(self) -> int:
        """The number of scalars in one draw of `var_names`."""
        return sum(math.prod(self.weighted.variable_shapes[name]) for name in self.var_names)

    def describe(self) -> Description:
        """Return the model's distributions and the sizes of its data."""
        model = self.weighted.pymc_model
        # The copy of the model does not keep the order in which its variables were declared.
        names = [
            *self.var_names,
            *self.roles.current,
            *self.roles.historical,
            *get_term_names(model),
        ]
        terms = sorted(describe_model(model), key=lambda row: names.index(row["variable"]))
        return {"model": terms, "data": describe_data(model, self.roles)}

    def create_sampler(
        self, pilot_a0: ArrayLike, seed: int, settings: SamplerSettings
    ) -> PowerSampler:
        """Search the posteriors at `pilot_a0` for modes, and return a sampler that uses them."""
        a0 = np.asarray(pilot_a0, float)
        pilots = ModelInputs(np.column_stack([a0, np.ones_like(a0)]))
        engine = InferenceEngine(self.weighted, pilots, derive_child_seed(seed, 0), settings)
        return PowerSampler(engine, derive_child_seed(seed, 1))

    def select_parameters(
        self, posteriors: Sequence[Posterior], selection: Selection
    ) -> MatchedInputs:
        """Label the parameters in `selection`, with one chain for each posterior."""
        points = np.array([_get_finite_points(posterior) for posterior in posteriors])
        inputs = self.weighted.pooled_inputs[np.zeros(len(points), int)]
        tree = self.weighted.to_datatree(
            posterior=self.weighted.compute_variables(points, inputs, self.var_names)
        )
        return match_inputs({SOURCE_NAME: Fit(tree, self.weighted.pymc_model)}, selection)

    def list_reported_labels(self, matched: MatchedInputs, selection: Selection) -> list[str]:
        """Return the labels of `matched` but those that the model's constants mark as redundant."""
        (source,) = matched.unselected_sources.values()
        draw = source.dataset.isel(chain=[0], draw=[0])
        tree = xr.DataTree.from_dict({"posterior": draw, "constant_data": self._constant_data})
        return match_inputs({SOURCE_NAME: Fit(tree, self.weighted.pymc_model)}, selection).labels

    def find_censoring_limits(self, matched: MatchedInputs, draws: FloatArray) -> FloatArray:
        """Return the limit at which the measures censor each parameter; infinite if they do not.

        `draws` has the shape (parameter, fit, sample).
        """
        data = self.weighted.data
        limits = np.repeat(
            [np.min(data.get(get_censoring_limit_name(name), np.inf)) for name in matched.shapes],
            [math.prod(sizes.values()) for sizes in matched.shapes.values()],
        )
        fractions = (draws > limits[:, None, None]).mean(axis=2)
        return np.where(fractions.max(axis=1) >= MIN_CENSORED_FRACTION, limits, np.inf)

    @property
    def _constant_data(self) -> xr.Dataset:
        tree = self.weighted.to_datatree(constant_data=self.weighted.data)
        return tree["constant_data"].to_dataset() if "constant_data" in tree else xr.Dataset()

    def to_datatree(self, posterior: Posterior, chain_count: int) -> xr.DataTree:
        """Label the draws of `var_names`, as ``pm.sample`` would."""
        tree = to_fit_datatree(posterior, self.var_names, chain_count)
        if constants := self._constant_data:
            tree["constant_data"] = constants
        return tree

    def select_probe_points(self, anchors: Sequence[Posterior]) -> list[ArrayDict]:
        """Return `N_PROBE_POINTS` values of the free variables, from the last valid anchor."""
        weighted = self.weighted
        if (anchor := next((fit for fit in anchors[::-1] if not fit.failed), None)) is None:
            return compute_initial_points(weighted.pymc_model, N_PROBE_POINTS)
        indices = np.linspace(0, len(anchor.points) - 1, N_PROBE_POINTS).astype(int)
        values = weighted.compute_variables(
            anchor.points[indices], weighted.pooled_inputs, weighted.free_names
        )
        return [
            {name: np.array(draws[0, index]) for name, draws in values.items()}
            for index in range(N_PROBE_POINTS)
        ]

    def compute_signature(self, probe_points: Sequence[Mapping[str, ArrayLike]]) -> FloatArray:
        """Return the pooled log density and the historical log likelihood at each point.

        They distinguish one model and its data from another, in any process. The result is empty
        if the points are not values of this model's free variables.
        """
        weighted, model = self.weighted, self.weighted.pymc_model
        shapes = {name: weighted.variable_shapes[name] for name in weighted.free_names}
        if shapes != {name: np.shape(value) for name, value in probe_points[0].items()}:
            return np.empty((0, 2))
        points = [
            {name: np.asarray(point[name], model[name].dtype) for name in shapes}
            for point in probe_points
        ]
        log_densities = compute_fingerprint(model, points).sum_log_densities()
        draws = {name: np.array([point[name] for point in points]) for name in shapes}
        _, log_likelihoods = weighted.compute_log_densities(
            weighted.to_points(draws), weighted.pooled_inputs
        )
        return np.column_stack([log_densities, log_likelihoods[0, :, 0]])


def _get_finite_points(posterior: Posterior) -> FloatArray:
    """Return the points, with the model's initial values as placeholders for NaN."""
    return np.where(np.isnan(posterior.points), posterior.model.initial_point, posterior.points)


def select_reported_variables(
    weighted: WeightedModel, names: Sequence[str], selection: Selection
) -> list[str]:
    """Return the variables among `names` that are free, selected or not indexed by observation."""
    shapes = weighted.variable_shapes
    draw = {name: np.zeros((1, 1, *shapes[name])) for name in names if name in shapes}
    fit = Fit(weighted.to_datatree(posterior=draw), weighted.pymc_model)
    source, free_names = resolve_source(SOURCE_NAME, fit), weighted.free_names
    selected = match_inputs({SOURCE_NAME: fit}, selection).shapes
    requested = [] if selection.var_names is None else list(selected)

    def is_data_like(name: str) -> bool:
        return f"{name}_unobserved" in free_names or is_per_observation(name, [source])

    return [
        name for name in draw if name in free_names or name in requested or not is_data_like(name)
    ]

"""Parse `historical`, `current` and `row_weights` into the groups of a weighted model."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike, NDArray

from pymc_compat._diagnostics import NO_DIAGNOSIS, Diagnosis, DiagnosticCode, Severity
from pymc_compat._formatting import format_names
from pymc_compat._typing import BoolArray, FloatArray, Historical, RowWeights
from pymc_compat._validation import validate_finite_array
from pymc_compat.backend.bambi_adapter import is_bambi_model
from pymc_compat.backend.likelihood_terms import (
    get_data_term_names,
    is_constraint,
    resolve_data_terms,
)
from pymc_compat.backend.term_rows import index_data_rows
from pymc_compat.backend.weighted_model.adapters import to_pymc_model
from pymc_compat.errors import InputError, ModelError

# By term, the weight of each of its rows, or None if all of them are 1.
type TermWeights = Mapping[str, FloatArray | None]
# By study and term, the mask of the study's rows, or None for all rows.
type StudyMasks = Mapping[str, Mapping[str, BoolArray | None]]

HISTORICAL, CURRENT = "historical", "current"

AMBIGUOUS_POTENTIAL = DiagnosticCode(
    "ambiguous_potential",
    Severity.FAILURE,
    "the Potential {names} may be current data or prior; name all the current data with current=",
)


@dataclass(frozen=True, eq=False)
class DataRoles:
    """The rows of a model's terms that hold each historical study and the current data.

    Attributes
    ----------
    studies : mapping
        By study and term, the mask of its rows, or None for all rows. A study has the name of its
        term, unless it was given a label. It is empty if there are no historical data.
    current : tuple of str
        The terms with current data. Of a term that is also historical, these are the other rows.
    ambiguous : tuple of str
        Potentials that may be current data or part of the prior. The distinction matters only to
        a fit that excludes the current data.
    row_weights : mapping of str to array
    """

    studies: StudyMasks
    current: tuple[str, ...]
    ambiguous: tuple[str, ...]
    row_weights: Mapping[str, FloatArray]

    @property
    def historical(self) -> tuple[str, ...]:
        """The terms with historical rows."""
        return tuple(self.historical_masks)

    @property
    def historical_masks(self) -> dict[str, BoolArray | None]:
        """By term, the mask of the rows of all historical studies, or None for all rows."""
        masks: dict[str, BoolArray | None] = {}
        for terms in self.studies.values():
            for term, mask in terms.items():
                previous = masks.get(term)
                masks[term] = mask if previous is None or mask is None else mask | previous
        return masks

    @property
    def current_masks(self) -> dict[str, BoolArray | None]:
        """By term, the mask of the current rows, or None for all rows."""
        masks = self.historical_masks
        return {term: None if (x := masks.get(term)) is None else ~x for term in self.current}

    @property
    def diagnosis(self) -> Diagnosis:
        """The reason why the current data cannot be separated from the prior, if there is one."""
        if not self.ambiguous:
            return NO_DIAGNOSIS
        return AMBIGUOUS_POTENTIAL(names=format_names(self.ambiguous))

    def build_groups(self, *, by_study: bool = False) -> dict[str, TermWeights]:
        """Return the historical group, or one for each study in order, and then the current one."""
        masks = (
            {f"{HISTORICAL} {study}": terms for study, terms in self.studies.items()}
            if by_study
            else {HISTORICAL: self.historical_masks}
        )
        return {
            group: {term: self._weight_rows(term, mask) for term, mask in terms.items()}
            for group, terms in (masks | {CURRENT: self.current_masks}).items()
        }

    def order_by_study[T](self, model: Any, values: Mapping[Any, T], argument: str) -> list[T]:
        """Return the values of a mapping that names every study once, in the order of `studies`."""
        pymc_model, by_study = to_pymc_model(model), {}
        for key, value in dict(values).items():
            is_term = str(key) not in self.studies and set(self.studies) == set(self.historical)
            (study,) = resolve_data_terms(pymc_model, [key], argument) if is_term else (str(key),)
            by_study[study] = value
        if set(by_study) != set(self.studies) or len(by_study) < len(values):
            raise InputError(
                f"{argument} weights {format_names(by_study)}, "
                f"but historical is {format_names(self.studies)}."
            )
        return [by_study[study] for study in self.studies]

    def _weight_rows(self, term: str, mask: BoolArray | None) -> FloatArray | None:
        weights = self.row_weights.get(term)
        return weights if mask is None else np.where(mask, 1.0 if weights is None else weights, 0.0)


def assign_data_roles(
    model: Any,
    historical: Historical | None,
    current: Any = None,
    row_weights: RowWeights | None = None,
) -> DataRoles:
    """Validate the arguments that describe the data of a PyMC or Bambi model.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
    historical : str, sequence of str, dict or None
        Terms; ``{term: mask}``; ``{term: {study: mask}}``; or a column of a Bambi model's data.
    current : str or sequence of str, optional
        The terms with current data. With a study column, the labels of the current rows.
    row_weights : dict of str to array_like, optional
    """
    pymc_model = to_pymc_model(model)
    if _is_study_column(model, historical):
        historical, current = _read_study_column(model, str(historical), current), None
    studies = {} if historical is None else _parse_studies(pymc_model, historical)
    weights = _parse_row_weights(pymc_model, row_weights)
    masks = DataRoles(studies, (), (), weights).historical_masks
    # A term with a mask or row weights holds data, even if it is a Potential.
    split = [term for term, mask in masks.items() if mask is not None and not mask.all()]
    weighted = [term for term in weights if term not in masks]
    observed = [rv.name for rv in pymc_model.observed_RVs if rv.name not in masks]
    data_terms = list(dict.fromkeys([*split, *observed, *weighted]))
    potentials = tuple(
        potential.name
        for potential in pymc_model.potentials
        if potential.name not in (*masks, *data_terms) and not is_constraint(potential)
    )
    if not data_terms and not potentials:
        raise ModelError(
            f"With {format_names(masks)} as historical, the model has no current data left. Give "
            "the current study an observed variable of its own, or pass a mask of the historical "
            "rows: historical={name: mask}."
            if masks
            else "The model has no observed variable and no Potential, so it has no data."
        )
    if current is not None:
        named = resolve_data_terms(pymc_model, current, "current")
        if overlap := [term for term in named if term in masks and term not in split]:
            raise InputError(f"{format_names(overlap)} cannot be both historical and current.")
        return DataRoles(studies, tuple(dict.fromkeys([*named, *split, *weighted])), (), weights)
    if not data_terms and len(potentials) == 1:
        return DataRoles(studies, potentials, (), weights)
    return DataRoles(studies, tuple(data_terms), potentials, weights)


def _parse_studies(model: pm.Model, historical: Historical) -> StudyMasks:
    terms = resolve_data_terms(model, historical, "historical")
    if not isinstance(historical, Mapping):
        return {term: {term: None} for term in terms}
    studies: dict[str, dict[str, BoolArray | None]] = {}
    for term, rows in zip(terms, historical.values(), strict=True):
        by_study = rows if isinstance(rows, Mapping) else {term: rows}
        masks = [None if x is None else _parse_mask(model, term, x) for x in by_study.values()]
        if len(masks) != 1:
            _require_disjoint_masks(term, masks)
        for study, mask in zip(by_study, masks, strict=True):
            studies.setdefault(str(study), {})[term] = mask
    return studies


def _require_disjoint_masks(term: str, masks: list[Any]) -> None:
    if not masks or any(mask is None for mask in masks) or (np.sum(masks, axis=0) > 1).any():
        raise InputError(
            f"The studies of historical[{term!r}] must be one or more masks with no row in common."
        )


def _parse_mask(model: pm.Model, term: str, values: ArrayLike) -> BoolArray:
    argument = f"The mask of {term!r} in historical"
    try:
        mask = validate_finite_array(values, argument)
    except InputError as error:
        raise InputError(f"{argument} must be True or False in every row.") from error
    if not np.isin(mask, (0, 1)).all():
        raise InputError(f"{argument} must be True or False in every row, not row indices.")
    rows = _select_term_rows(model, term, mask, argument).astype(bool)
    if not rows.any():
        raise InputError(f"{argument} marks no observed row as historical.")
    return rows


def _parse_row_weights(model: pm.Model, row_weights: RowWeights | None) -> dict[str, FloatArray]:
    if row_weights is not None and not isinstance(row_weights, Mapping):
        raise InputError(
            f"row_weights must be a dict, {{name: one weight per row}}, not a "
            f"{type(row_weights).__name__}. Choose from: "
            f"{format_names(get_data_term_names(model))}."
        )
    if not row_weights:
        return {}
    parsed = {}
    terms = resolve_data_terms(model, row_weights, "row_weights")
    for term, values in zip(terms, row_weights.values(), strict=True):
        argument = f"row_weights[{term!r}]"
        weights = validate_finite_array(values, argument)
        if (weights < 0).any():
            raise InputError(
                f"{argument} must not be negative, but has {format_names(weights[weights < 0], 3)}."
            )
        parsed[term] = _select_term_rows(model, term, weights, argument)
    return parsed


def _select_term_rows(model: pm.Model, term: str, values: FloatArray, argument: str) -> FloatArray:
    indices, row_count = index_data_rows(model, term)
    if values.shape != (row_count,):
        size = f"length {len(values)}" if values.ndim == 1 else f"shape {values.shape}"
        raise InputError(
            f"{argument} has {size}, but the log density of {term!r} has {row_count} rows. "
            "Give one value per row."
        )
    return values[indices]


def _is_study_column(model: Any, historical: Historical | None) -> bool:
    return (
        is_bambi_model(model)
        and isinstance(historical, str)
        and historical in model.data.columns
        and historical not in get_data_term_names(to_pymc_model(model))
    )


def _read_study_column(model: Any, column: str, current: Any) -> Historical:
    """Return the masks that a column of a Bambi model's data and the `current` labels define."""
    pymc_model = to_pymc_model(model)
    term, labels = pymc_model.observed_RVs[0].name, get_fitted_rows(model)[column]
    if labels.isna().any():
        raise InputError(f"The study column {column!r} has missing values; label every row.")
    if current is None and pd.api.types.is_bool_dtype(labels):
        return {term: labels.to_numpy(bool)}
    known: list[Hashable] = labels.drop_duplicates().tolist()
    is_collection = isinstance(current, Iterable) and not isinstance(current, str)
    current_labels = list(current) if is_collection else [current]
    if not current_labels or any(label not in known for label in current_labels):
        raise InputError(
            f"historical names the study column {column!r}, so current= must be the label of the "
            f"current study, not {current!r}. Choose from: {format_names(map(repr, known))}."
        )
    masks: dict[Any, NDArray[Any]] = {
        label: (labels == label).to_numpy(bool) for label in known if label not in current_labels
    }
    if not masks:
        raise InputError(
            f"Every row of the study column {column!r} is current; none is historical."
        )
    return {term: masks}


def get_fitted_rows(model: Any) -> pd.DataFrame:
    """Return the rows of a Bambi model's data, less those that ``dropna=True`` removed."""
    from formulae import model_description

    used_names = model_description(model.formula.main).var_names
    rows: pd.DataFrame = model.data.dropna(subset=[x for x in model.data if x in used_names])
    return rows

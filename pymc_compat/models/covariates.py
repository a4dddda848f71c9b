"""The covariates of a regression: their kinds, scales, order and missing cells."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Literal

import numpy as np

from pymc_compat._formatting import format_names
from pymc_compat._typing import BoolArray, FloatArray, IntArray
from pymc_compat._validation import validate_choice
from pymc_compat.errors import InputError
from pymc_compat.models.completions import (
    MAX_MISSING_FACTORS,
    MIN_NODES_BY_DIMENSION,
    Completions,
    enumerate_row_completions,
)
from pymc_compat.models.encoding import DesignEncoder, is_binary
from pymc_compat.models.table import StudyTable

type Cases = Literal["all", "complete"]


class Covariates:
    """Design matrices for each study, standardized by all of the current study's rows.

    Column 0 is the intercept. The scales depend neither on `cases` nor on a historical study, so
    those fits can be compared.

    Attributes
    ----------
    terms : list of str
        The name of each column.
    binary : array of bool
        Whether each column holds only zeros and ones. Such columns are not standardized.
    average : array
        The current study's average standardized row.
    rows : dict of arrays
        The positions of the table's rows that are used, per study.
    design, weights : dict of arrays
        Those rows' standardized covariates, NaN where missing, and their frequencies.
    """

    def __init__(
        self,
        tables: Mapping[str, StudyTable],
        names: str | Iterable[str],
        cases: Cases,
        weights: str | None = None,
        formula: str | None = None,
    ) -> None:
        validate_choice("cases", cases, ("all", "complete"))
        self.tables = tables
        self.encoder = DesignEncoder(list(tables.values()), names, formula)
        self.terms = self.encoder.terms
        raw = {
            study: self.encoder.encode(table, allow_missing=True) for study, table in tables.items()
        }
        frequency = {
            study: np.ones(len(table)) if weights is None else table.read_non_negative(weights)
            for study, table in tables.items()
        }
        if not frequency["current"].any():
            raise InputError(f"Column {weights!r} of `data` is zero throughout.")
        stacked = np.concatenate(list(raw.values()))
        self.binary = is_binary(stacked)
        self._compute_scales(raw["current"], frequency["current"])
        self.average = np.nanmean(self._standardize(raw["current"]), axis=0)

        self.rows: dict[str, IntArray] = {}
        for study, values in raw.items():
            self.rows[study] = np.flatnonzero(~np.isnan(values).any(axis=1) | (cases == "all"))
            if not self.rows[study].size:
                raise InputError(f"`{tables[study].name}` has no complete row; use cases='all'.")
        self.design = {study: self._standardize(raw[study][self.rows[study]]) for study in raw}
        self.weights = {study: frequency[study][self.rows[study]] for study in raw}
        self._reject_miscoded_binaries(stacked)

    @cached_property
    def incomplete_groups(self) -> list[list[int]]:
        """The columns of each incomplete covariate, in the order of their regressions.

        Covariates that are incomplete only in a historical study come first, so that the current
        study's regressions are the same with and without that study.
        """
        missing = {study: np.isnan(design).any(axis=0) for study, design in self.design.items()}
        is_incomplete = np.any(list(missing.values()), axis=0)
        groups = [x for x in self.encoder.column_groups.values() if is_incomplete[x].any()]
        return sorted(groups, key=lambda columns: missing["current"][columns[0]])

    @cached_property
    def regressions(self) -> dict[int, list[int]]:
        """Map each incomplete column to the columns that it is regressed on."""
        incomplete = {column for columns in self.incomplete_groups for column in columns}
        predictors = [column for column in range(len(self.terms)) if column not in incomplete]
        regressions: dict[int, list[int]] = {}
        for columns in self.incomplete_groups:
            regressions |= dict.fromkeys(columns, predictors)
            predictors = [*predictors, *columns]
        return regressions

    @property
    def from_original_units(self) -> FloatArray:
        """Return the matrix that turns coefficients per unit into standardized ones."""
        matrix = np.diag(self.scale)
        matrix[0] += self.center
        return matrix

    def build_design_matrix(self, table: StudyTable) -> FloatArray:
        """Return the standardized design matrix of other, complete rows."""
        return self._standardize(self.encoder.encode(table, allow_missing=False))

    def build_reference_row(self) -> FloatArray:
        """Return the standardized design matrix of one subject at the reference values."""
        return self._standardize(self.encoder.encode_reference_row())

    def reject_outcome_columns(self, *columns: str) -> None:
        """Raise `InputError` if one of the outcome `columns` is also a covariate."""
        if overlap := [
            column for column in columns if str(column).strip() in self.encoder.variables
        ]:
            raise InputError(f"Column {overlap[0]!r} is an outcome; remove it from `covariates`.")

    def find_latent_cells(self, study: str) -> BoolArray:
        """Mark the missing continuous cells that get a latent variable.

        A likelihood raised to a power, by a frequency or by a power prior, must have its missing
        values integrated out first. Only single rows of the current study can keep them latent.
        """
        is_single_current_row = (self.weights[study] == 1) & (study == "current")
        return np.asarray(
            np.isnan(self.design[study]) & ~self.binary & is_single_current_row[:, None]
        )

    def enumerate_completions(self, study: str, outcome: FloatArray) -> Completions:
        """Expand a study's rows. `outcome` holds the other data that their likelihood uses."""
        design, latent = self.design[study], self.find_latent_cells(study)
        factors = [columns for columns in self.incomplete_groups if self.binary[columns[0]]]
        summed = np.isnan(design)
        # One column stands for each factor.
        summed &= np.isin(np.arange(len(self.terms)), [columns[0] for columns in factors])
        integrated = np.isnan(design) & ~self.binary & ~latent
        self._check_missing_count(
            study, summed, MAX_MISSING_FACTORS, "binary or categorical covariates in a row"
        )
        self._check_missing_count(
            study,
            integrated,
            max(MIN_NODES_BY_DIMENSION),
            "continuous covariates in a historical or weighted row",
        )
        latent_row_id = np.where(latent.any(axis=1), np.arange(len(design)), -1)
        identity = np.column_stack([outcome, latent_row_id, design])
        patterns, pattern = np.unique(integrated, axis=0, return_inverse=True)
        return enumerate_row_completions(
            identity, factors, integrated, self._estimate_precisions(patterns)[pattern]
        )

    def _estimate_precisions(self, patterns: BoolArray) -> FloatArray:
        """Estimate, per missingness pattern, the residuals' precision given the observed values."""
        order = [c for c in range(len(self.terms)) if c not in self.regressions]
        order += self.regressions
        rows = np.concatenate(list(self.design.values()))[:, order]
        rows = rows[~np.isnan(rows).any(axis=1)]
        # The ridge prevents a spuriously exact regression when there are few complete rows.
        ridge = np.eye(len(order)) * len(order) / max(len(rows), 1)
        to_residuals = np.linalg.inv(np.linalg.cholesky(rows.T @ rows + ridge))
        precisions = np.ones(len(patterns))
        for index in np.flatnonzero(patterns.any(axis=1)):
            missing = patterns[index, order]
            effect = to_residuals[:, missing]
            precisions[index] = np.linalg.norm(effect @ np.linalg.inv(effect[missing]), 2) ** 2
        return precisions

    def _standardize(self, values: FloatArray) -> FloatArray:
        return (values - self.center) / self.scale

    def _compute_scales(self, values: FloatArray, frequency: FloatArray) -> None:
        self.center, self.scale = np.zeros(len(self.terms)), np.ones(len(self.terms))
        for column in np.flatnonzero(~self.binary):
            is_observed = ~np.isnan(values[:, column]) & (frequency > 0)
            observed, counts = values[is_observed, column], frequency[is_observed]
            if np.unique(observed).size < 2:
                raise InputError(
                    f"Column {self.terms[column]!r} of `data` does not vary; remove it."
                )
            self.center[column] = np.average(observed, weights=counts)
            # Bessel's correction removes one subject, or one average row if those weigh less.
            squares = counts @ (observed - self.center[column]) ** 2
            self.scale[column] = np.sqrt(squares / (counts.sum() - min(1, counts.mean())))

    def _reject_miscoded_binaries(self, values: FloatArray) -> None:
        for column in self.regressions:
            levels = np.unique(values[~np.isnan(values[:, column]), column])
            if levels.size == 2 and not self.binary[column]:
                raise InputError(
                    f"Column {self.terms[column]!r} has missing values and takes only "
                    f"{levels[0]:g} and {levels[1]:g}. Recode it as 0 and 1, so that it is "
                    "modelled as binary."
                )

    def _check_missing_count(self, study: str, missing: BoolArray, limit: int, kind: str) -> None:
        worst_row = int(missing.sum(axis=1).argmax())
        if missing[worst_row].sum() > limit:
            table = self.tables[study]
            names = format_names(
                repr(self.terms[column]) for column in np.flatnonzero(missing[worst_row])
            )
            raise InputError(
                f"Row {table.frame.index[self.rows[study][worst_row]]} of `{table.name}` lacks "
                f"{names}. At most {limit} {kind} may be missing; remove some of those "
                "columns, or the row."
            )

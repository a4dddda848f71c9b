"""Encode data frame columns, or a formula over them, as the columns of a design matrix."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray, Names
from pymc_compat.errors import InputError
from pymc_compat.models.table import StudyTable, validate_column_names

INTERCEPT = "Intercept"
# A factor with more levels is taken for an identifier or for free text.
MAX_LEVELS = 200
# A name in backticks, or an identifier that is not an attribute, a call or a keyword argument.
_IDENTIFIER = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d]\w*)\b(?!\s*(?:\(|=(?!=)))")


class DesignEncoder:
    """The map from a table to its design matrix, with NaN where a covariate is missing.

    A factor has one indicator per level but the first, labeled ``column=level``. A column that
    occurs only as a main effect may have missing values. formulaic encodes all other terms.

    Parameters
    ----------
    tables : sequence of StudyTable
        The current study first. It determines the reference levels and stateful transforms.
    covariates : str or iterable of str
    formula : str, optional
        The right-hand side of a formula, instead of `covariates`.

    Attributes
    ----------
    terms : list of str
        The label of each column. Column 0 is the intercept.
    column_groups : dict
        The columns of each covariate or formula term, in order.
    variables : list of str
        The data frame columns that are used.
    """

    def __init__(
        self, tables: Sequence[StudyTable], covariates: Names, formula: str | None
    ) -> None:
        names = validate_column_names(covariates, "covariates")
        self._tables, self._specification = tables, None
        headers, compound_terms = tables[0].frame.columns, list[Any]()
        if formula is not None:
            if names:
                raise InputError("Give either `covariates` or `formula`, not both.")
            names, compound_terms = _parse_formula(formula, headers)
        if repeated := [name for name, count in Counter([INTERCEPT, *names]).items() if count > 1]:
            raise InputError(
                f"`covariates` repeats {format_names(repeated)}; name each column once, "
                "and omit the intercept."
            )
        self._main_effects = [name for name in names if name not in map(str, compound_terms)]
        self._formula_variables = sorted(
            {x for term in compound_terms for x in _list_variables(term, headers)}
        )
        self.variables = [*self._main_effects, *self._formula_variables]
        self._levels = {name: _merge_levels(tables, name) for name in self.variables}

        labels = {INTERCEPT: [INTERCEPT]}
        if compound_terms:
            self._specification = formulaic.SimpleFormula(
                [*formulaic.Formula("1"), *compound_terms]
            )
            self._specification = self._evaluate_formula(tables[0]).model_spec
            columns = [
                re.sub(r"\[(?:T\.)?([^\[\]]*)\]", r"=\1", name)
                for name in self._specification.column_names
            ]
            slices = self._specification.term_slices
            labels |= {str(term): columns[slices[term]] for term in compound_terms}
        for name in self._main_effects:
            levels = self._levels[name]
            labels[name] = [f"{name}={level}" for level in levels[1:]] if levels else [name]
        self.terms: list[str] = []
        self.column_groups: dict[str, list[int]] = {}
        for name in (INTERCEPT, *names):
            self.column_groups[name] = [len(self.terms) + i for i in range(len(labels[name]))]
            self.terms += labels[name]

    def encode(self, table: StudyTable, *, allow_missing: bool) -> FloatArray:
        """Return the design matrix of a table's rows."""
        matrix = np.ones((len(table), len(self.terms)))
        for name in self._main_effects:
            values = self._read_variable(table, name, allow_missing)
            if isinstance(values, pd.Categorical):
                indicators = np.eye(len(values.categories))[values.codes, 1:]
                matrix[:, self.column_groups[name]] = np.where(
                    values.isna()[:, None], np.nan, indicators
                )
            else:
                matrix[:, self.column_groups[name]] = values[:, None]
        if self._specification is not None:
            evaluated = self._evaluate_formula(table).to_numpy(float)
            for term, columns in self._specification.term_slices.items():
                values = evaluated[:, columns]
                if not (is_finite := np.isfinite(values).all(axis=1)).all():
                    raise InputError(
                        f"The formula term {term} is not finite in rows "
                        f"{format_names(table.frame.index[~is_finite], 3)} of `{table.name}`."
                    )
                matrix[:, self.column_groups.get(str(term), [0])] = values
        return matrix

    def encode_reference_row(self) -> FloatArray:
        """Encode a subject with first levels, binary covariates 0 and the others at their means."""
        row: dict[str, Any] = {INTERCEPT: 1}
        for name in self.variables:
            values = self._read_variable(self._tables[0], name, allow_missing=True)
            if isinstance(values, pd.Categorical):
                row[name] = values.categories[0]
            else:
                row[name] = 0 if is_binary(values) else np.nanmean(values)
        return self.encode(StudyTable(pd.DataFrame([row]), "data"), allow_missing=False)

    def read_factors(self, table: StudyTable) -> dict[str, pd.Categorical]:
        """Return the columns that are factors, or hold only zeros and ones in every study."""
        factors = {}
        for name in self.variables:
            values = self._read_variable(table, name, allow_missing=True)
            if isinstance(values, pd.Categorical):
                factors[name] = values
            elif all(is_binary(x.read_covariate(name, allow_missing=True)) for x in self._tables):
                codes = np.nan_to_num(values, nan=-1).astype(int)
                factors[name] = pd.Categorical.from_codes(codes, pd.Index([0, 1]))
        return factors

    def _read_variable(
        self, table: StudyTable, name: str, allow_missing: bool
    ) -> pd.Categorical | FloatArray:
        if levels := self._levels[name]:
            return table.read_factor(name, levels, allow_missing=allow_missing)
        return table.read_covariate(name, allow_missing=allow_missing)

    def _evaluate_formula(self, table: StudyTable) -> Any:
        for name in self._formula_variables:
            table.require_valid_rows(
                name,
                table.get_column(name).notna().to_numpy(),
                "has missing values, which an interaction or a transform in `formula` cannot take. "
                "Add the transformed column to the data frame, or remove those rows",
            )
        columns = {
            name: self._read_variable(table, name, False) for name in self._formula_variables
        }
        assert self._specification is not None
        try:
            with np.errstate(all="ignore"):
                return self._specification.get_model_matrix(
                    pd.DataFrame(columns), context={}, na_action="ignore"
                )
        except FormulaicError as error:
            raise InputError(f"`formula` cannot be evaluated on `{table.name}`: {error}") from error


def is_binary(values: FloatArray) -> Any:
    """Return whether each column holds only zeros, ones and missing values."""
    return (np.isin(values, (0, 1)) | np.isnan(values)).all(axis=0)


def _list_variables(term: Any, columns: pd.Index) -> set[str]:
    """Return the columns that a term uses. formulaic's list omits a stateful transform's."""
    lookups = {factor.expr for factor in term.factors if factor.eval_method.value == "lookup"}
    code = " + ".join(factor.expr for factor in term.factors if factor.expr not in lookups)
    tokens = {quoted or plain for quoted, plain in _IDENTIFIER.findall(code)}
    return lookups | tokens.intersection(columns)


def _parse_formula(formula: str, columns: pd.Index) -> tuple[list[str], list[Any]]:
    """Return the names of all terms, and the terms that are more than an isolated main effect."""
    try:
        parsed = formulaic.Formula(formula) if isinstance(formula, str) else None
    except (FormulaicError, SyntaxError) as error:
        raise InputError(f"`formula` cannot be parsed: {error}") from error
    if not isinstance(parsed, formulaic.SimpleFormula) or "1" not in map(str, parsed):
        raise InputError(
            "`formula` must be a right-hand side with an intercept, such as 'arm * age + "
            f"np.log(dose)', not {formula!r}. The outcome is a separate argument."
        )
    terms = [term for term in parsed if str(term) != "1"]
    use_counts = Counter(name for term in terms for name in _list_variables(term, columns))
    return list(map(str, terms)), [term for term in terms if use_counts[str(term)] != 1]


def _merge_levels(tables: Sequence[StudyTable], name: str) -> list[str]:
    """Return a factor's levels, the current study's first; none for a numeric column."""
    by_table = [table.find_levels(name) for table in tables]
    if not any(by_table):
        return []
    # A column that is a factor in one study is one in all.
    by_table = [table.find_levels(name, is_factor=True) for table in tables]
    levels = list(dict.fromkeys(level for levels in by_table for level in levels))
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise InputError(
            f"Column {name!r} is not numeric, and has {len(levels)} distinct values; a factor "
            f"needs 2 to {MAX_LEVELS}. Remove the column, or recode it."
        )
    spelling_counts = Counter(level.casefold() for level in levels)
    if variants := [level for level in levels if spelling_counts[level.casefold()] > 1]:
        raise InputError(
            f"Column {name!r} has levels that differ only in case ({format_names(variants)}). "
            "Give equal levels one spelling, and different levels different names."
        )
    return levels

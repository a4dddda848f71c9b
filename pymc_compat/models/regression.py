"""The linear predictor of a regression whose covariates may be missing."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_compat._formatting import format_names
from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError
from pymc_compat.inputs.units import get_units_name
from pymc_compat.models.auxiliary import mark_auxiliary
from pymc_compat.models.completions import Completions
from pymc_compat.models.covariates import Covariates
from pymc_compat.models.separation import create_separation_transform
from pymc_compat.models.table import validate_column_names
from pymc_compat.models.transforms import Standardized

# Half-normal scale of a covariate regression's residual SD. Standardized covariates have SD 1, so
# this is weakly informative.
RESIDUAL_PRIOR_SD = 2.0


class Regression:
    """Adds coefficients and a covariate model to the model in context.

    Each incomplete covariate is regressed on the complete ones and on the incomplete ones before
    it: by multinomial logistic regression if it is binary or a factor, and by normal regression
    otherwise.

    `prior_sd=None` gives flat priors on every coefficient, and a density proportional to
    ``variance ** -3.5`` on each residual variance. `binary_outcomes`, by study and row used, lets a
    logistic regression be parameterized for separation.
    """

    def __init__(
        self,
        covariates: Covariates,
        *,
        shared: str | Iterable[str] | None,
        standardize: bool,
        prior_sd: float | None,
        binary_outcomes: Mapping[str, FloatArray] | None = None,
    ) -> None:
        self.covariates = covariates
        self._model = pm.modelcontext(None)
        self._prior_sd, self._binary_outcomes = prior_sd, binary_outcomes
        self.coefficients = self._add_coefficients(shared, standardize)
        self._alpha = self._add_covariate_coefficients()
        self._sigma = self._add_residual_sds()
        self.record_units(
            "alpha",
            "sigma",
            *(["beta", *(f"beta_{x}" for x in covariates.design)] if standardize else []),
        )

    def record_units(self, *names: str) -> None:
        """Record the standardization of these variables, which the measures require to match."""
        for name in names:
            if name in self._model.named_vars:
                pm.Data(get_units_name(name), [self.covariates.center, self.covariates.scale])

    def impute_rows(
        self, study: str, outcome: FloatArray
    ) -> tuple[Completions, pt.TensorVariable, pt.TensorVariable]:
        """Impute a study's rows, adding the dimension ``<study>_row`` and any latent values.

        Parameters
        ----------
        study : str
        outcome : array of shape (n_rows_used, n_columns)
            The other data that the caller's terms use. Identical rows are evaluated once.

        Returns
        -------
        The completions, their linear predictors, and the log densities of their covariates.
        """
        self._model.add_coord(f"{study}_row", self.covariates.rows[study])
        completions = self.covariates.enumerate_completions(study, outcome)
        binary = self.covariates.binary
        values = self.covariates.design[study][completions.row]
        missing = np.isnan(values)
        known_values = np.where(missing, completions.fill * binary, values)
        residuals = self._build_residuals(study, completions)
        imputed: dict[int, pt.TensorVariable] = {}

        def compute_linear_predictor(
            coefficients: pt.TensorVariable, columns: list[int]
        ) -> pt.TensorVariable:
            total = pt.dot(known_values[:, columns], coefficients)
            for column, imputed_values in imputed.items():
                total += coefficients[columns.index(column)] * imputed_values
            return total

        log_density = pt.zeros(len(values))
        for columns in self.covariates.incomplete_groups:
            column, value = columns[0], known_values[:, columns[0]]
            predictors = self.covariates.regressions[column]
            mean, *other_means = (
                compute_linear_predictor(self._alpha[c], predictors) for c in columns
            )
            if binary[column]:
                log_density += _compute_categorical_logp(
                    known_values[:, columns], [mean, *other_means]
                )
                continue
            sigma, is_missing = self._sigma[column], missing[:, column].astype(float)
            normal = -0.5 * ((value - mean) / sigma) ** 2 - pt.log(sigma * np.sqrt(2 * np.pi))
            log_density += (1 - is_missing) * normal
            if is_missing.any():
                imputed[column] = is_missing * (mean + sigma * residuals[column])
        predictor = compute_linear_predictor(self.coefficients[study], list(range(len(binary))))
        return completions, predictor, log_density

    def _build_residuals(
        self, study: str, completions: Completions
    ) -> list[FloatArray | pt.TensorVariable]:
        """Return, per column, the standardized residual of each completion's missing value."""
        residuals: list[FloatArray | pt.TensorVariable] = list(completions.fill.T)
        latent = self.covariates.find_latent_cells(study)
        if latent.any():
            rows, terms = self.covariates.rows[study], self.covariates.terms
            labels = [f"{terms[column]}, row {rows[row]}" for row, column in np.argwhere(latent)]
            self._model.add_coord("missing_cell", labels)
            free = pm.Normal("missing_residual", dims="missing_cell")
            self.record_units("missing_residual")
            mark_auxiliary("missing_residual")
            position = (np.cumsum(latent).reshape(latent.shape) - 1)[completions.row]
            for column in np.flatnonzero(latent.any(axis=0)):
                (latent_rows,) = np.nonzero(latent[completions.row, column])
                nodes = pt.as_tensor(residuals[column])
                residuals[column] = nodes[latent_rows].set(free[position[latent_rows, column]])
        return residuals

    def _add_coefficients(
        self, shared: str | Iterable[str] | None, standardize: bool
    ) -> dict[str, pt.TensorVariable]:
        """Return each study's coefficients of the standardized covariates."""
        terms = self.covariates.terms
        groups = {
            term: [index] for index, term in enumerate(terms)
        } | self.covariates.encoder.column_groups
        shared = terms if shared is None else validate_column_names(shared, "shared")
        if unknown := [name for name in shared if name not in groups]:
            raise InputError(
                f"`shared` names {format_names(unknown)}; choose from {format_names(groups)}."
            )
        conversion = self.covariates.from_original_units
        studies, indices = list(self.covariates.design), list(range(len(terms)))
        unshared_indices = sorted(set(indices).difference(*(groups[x] for x in shared)))
        columns = {study: sorted(set(indices) - set(unshared_indices)) for study in studies}
        transform = self._create_transform(columns | {"current": indices}, standardize)
        beta = self._add_prior("beta", "term", terms, transform)
        coefficients = dict.fromkeys(studies, beta)
        for study in studies[1:] if unshared_indices else ():
            labels = [terms[index] for index in unshared_indices]
            transform = self._create_transform({study: unshared_indices}, standardize)
            unshared = self._add_prior(f"beta_{study}", "historical_term", labels, transform)
            coefficients[study] = beta[unshared_indices].set(unshared)
        if not standardize:
            return {study: pt.dot(conversion, value) for study, value in coefficients.items()}
        if not self.covariates.binary.all():
            pm.Deterministic("beta_original", pt.dot(np.linalg.inv(conversion), beta), dims="term")
        return coefficients

    def _create_transform(self, columns: dict[str, list[int]], standardize: bool) -> Any:
        """Return the transform of a vector of coefficients, given the columns that studies use."""
        indices = sorted(set[int]().union(*columns.values()))
        conversion = self.covariates.from_original_units[np.ix_(indices, indices)]
        default = None if standardize else Standardized(conversion)
        if self._binary_outcomes is None or self._prior_sd is None:
            return default
        design = np.vstack(
            [self.covariates.design[x][:, indices] * np.isin(indices, columns[x]) for x in columns]
        )
        outcomes = np.concatenate([self._binary_outcomes[study] for study in columns])
        trials = np.concatenate([self.covariates.weights[study] for study in columns])
        # Only complete rows count.
        trials = trials * ~np.isnan(design).any(axis=1)
        scales = np.eye(len(indices)) if standardize else conversion
        data = np.nan_to_num(design), trials * outcomes, trials
        return create_separation_transform(*data, self._prior_sd, scales) or default

    def _add_covariate_coefficients(self) -> dict[int, pt.TensorVariable]:
        terms = self.covariates.terms
        labels: list[str] = []
        slices = {}
        for column, predictors in self.covariates.regressions.items():
            slices[column] = slice(len(labels), len(labels) + len(predictors))
            labels += [f"{terms[column]} ~ {terms[predictor]}" for predictor in predictors]
        if not labels:
            return {}
        alpha = self._add_prior("alpha", "covariate_term", labels)
        return {column: alpha[term_slice] for column, term_slice in slices.items()}

    def _add_residual_sds(self) -> dict[int, pt.TensorVariable]:
        columns = [c for c in self.covariates.regressions if not self.covariates.binary[c]]
        if not columns:
            return {}
        self._model.add_coord("covariate", [self.covariates.terms[c] for c in columns])
        if self._prior_sd is None:
            sigma = pm.CustomDist(
                "sigma",
                logp=_compute_variance_power_logp,
                support_point=lambda rv, size: pt.ones(size),
                default_transform=pm.distributions.transforms.log,
                dims="covariate",
            )
        else:
            sigma = pm.HalfNormal("sigma", RESIDUAL_PRIOR_SD, dims="covariate")
        return {column: sigma[index] for index, column in enumerate(columns)}

    def _add_prior(
        self, name: str, dim: str, labels: list[str], transform: Any = None
    ) -> pt.TensorVariable:
        self._model.add_coord(dim, labels)
        if self._prior_sd is None:
            return pm.Flat(name, dims=dim, default_transform=transform)
        return pm.Normal(name, 0, self._prior_sd, dims=dim, default_transform=transform)


def _compute_bernoulli_logp(
    value: FloatArray | int, log_odds: pt.TensorVariable
) -> pt.TensorVariable:
    """Return the log probability of zeros and ones."""
    return -pt.softplus((1 - 2 * value) * log_odds)


def _compute_categorical_logp(
    indicators: FloatArray, log_odds: list[pt.TensorVariable]
) -> pt.TensorVariable:
    """Return each row's log probability, given every level's log odds against the first."""
    if len(log_odds) == 1:
        return _compute_bernoulli_logp(indicators[:, 0], log_odds[0])
    stacked = pt.stack(log_odds, axis=1)
    return (indicators * stacked).sum(axis=1) - pt.softplus(pt.logsumexp(stacked, axis=1))


def _compute_variance_power_logp(sigma: pt.TensorVariable) -> pt.TensorVariable:
    # The density of the variance, times its derivative with respect to sigma.
    return pt.switch(sigma > 0, -6 * pt.log(sigma), -np.inf)

"""Exact leave-one-group-out posteriors of linear mixed models, to check `compare_groups` against.

The coefficients and the groups' effects are integrated analytically, and the SDs on a grid.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy.interpolate import CubicSpline
from scipy.special import chdtrc, entr, ndtr, softmax

import pymc_compat as pc
from pymc_compat._typing import FloatArray, IntArray

COEFFICIENT_PRIOR_SD, CELL_COUNT = 10.0, 10
TAU_PRIOR_SCALE, SIGMA_PRIOR_SCALE = 1.0, 2.0
GROUP_SIZES = [3, 4, 4, 6, 6, 9, 12, 16]


class GridPosterior(NamedTuple):
    """The probability of each node, and the normal posterior of the coefficients given it."""

    weights: FloatArray
    means: FloatArray
    covariances: FloatArray


@dataclass(frozen=True)
class MixedModel:
    """``y ~ N(x @ beta + x[:, :k] @ u[group], sigma)``, with ``u ~ N(0, taus)``.

    `grids` holds equally spaced nodes for the k taus and then sigma; one node is a known value.
    Their priors are half-normal.
    """

    x: FloatArray
    y: FloatArray
    groups: IntArray
    grids: list[FloatArray]

    @cached_property
    def _nodes(self) -> FloatArray:
        return np.stack(np.meshgrid(*self.grids, indexing="ij"), -1).reshape(-1, len(self.grids))

    def _compute_terms(self, group: int) -> FloatArray:
        """Return ``M' V⁻¹ M`` for M = [x, y], with log det V added to its last element."""
        matrix = np.column_stack([self.x, self.y])[self.groups == group]
        gram, count = matrix.T @ matrix, len(self.grids) - 1
        taus, variances = self._nodes[:, :-1, None], self._nodes[:, -1, None, None] ** 2
        cross = taus * gram[:count]
        inner = np.eye(count) + cross[..., :count] * taus.mT / variances
        terms = (gram - cross.mT @ np.linalg.solve(inner, cross) / variances) / variances
        terms[:, -1, -1] += np.linalg.slogdet(inner)[1] + len(matrix) * np.log(variances[:, 0, 0])
        return np.asarray(terms)

    @cached_property
    def _total_terms(self) -> FloatArray:
        return np.asarray(sum(map(self._compute_terms, np.unique(self.groups))))

    def fit_without(self, group: int | None) -> GridPosterior:
        """Return the posterior without `group`, or given all rows."""
        terms = self._total_terms - (0 if group is None else self._compute_terms(group))
        prior_precision = np.eye(self.x.shape[1]) / COEFFICIENT_PRIOR_SD**2
        covariances = np.linalg.inv(terms[:, :-1, :-1] + prior_precision)
        means = np.matvec(covariances, terms[:, -1, :-1])
        deviances = terms[:, -1, -1] - np.vecdot(means, terms[:, -1, :-1])
        prior_scales = [*[TAU_PRIOR_SCALE] * (len(self.grids) - 1), SIGMA_PRIOR_SCALE]
        deviances += np.square(self._nodes / prior_scales).sum(axis=1)
        deviances -= np.linalg.slogdet(covariances)[1]
        return GridPosterior(softmax(-deviances / 2), means, covariances)

    def split_effects(self, group: int) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the weights, means and covariances of a normal mixture.

        It is the posterior of the group's least-squares effects minus their prediction by the rest.
        """
        rest, rows, count = self.fit_without(group), self.groups == group, len(self.grids) - 1
        projection = np.linalg.pinv(self.x[rows, :count])
        loadings, variances = projection @ self.x[rows], self._nodes[..., None] ** 2
        covariances = variances[:, :-1] * np.eye(count) + loadings @ rest.covariances @ loadings.T
        covariances += variances[:, -1:] * (projection @ projection.T)
        return rest.weights, projection @ self.y[rows] - rest.means @ loadings.T, covariances

    def compute_effect_p_values(self, group: int) -> FloatArray:
        """Return the two-sided node-splitting p-value of each of the group's effects."""
        weights, means, covariances = self.split_effects(group)
        above = weights @ ndtr(means / np.sqrt(covariances.diagonal(axis1=1, axis2=2)))
        return np.asarray(2 * np.minimum(above, 1 - above))

    def compute_joint_p_value(self, group: int) -> float:
        """Return the chi-squared node-splitting p-value of all its effects, for known SDs."""
        _, (mean,), (covariance,) = self.split_effects(group)
        return float(chdtrc(len(mean), mean @ np.linalg.solve(covariance, mean)))

    def compute_pooling_effects(self, group: int, index: int) -> dict[str, float]:
        """Return what `group` adds to the parameter at `index` of (*beta, *taus, sigma)."""
        fits, size = (self.fit_without(group), self.fit_without(None)), 20_000
        if (axis := index - self.x.shape[1]) < 0:
            moments = [(x.means[:, index], x.covariances[:, index, index]) for x in fits]
            center = fits[0].weights @ moments[0][0]
            # The nodes resolve the peak, and reach the tails that an uncertain tau gives.
            scale = np.sqrt(fits[0].weights @ moments[0][1])
            nodes = center + scale * np.sinh(np.linspace(-3.2, 3.2, 61))
            points = np.linspace(nodes[0], nodes[-1], size)
            densities = [
                np.exp(-((nodes[:, None] - mean) ** 2) / variance / 2) @ (x.weights / variance**0.5)
                for x, (mean, variance) in zip(fits, moments, strict=True)
            ]
        else:
            nodes, shape = self.grids[axis], [len(grid) for grid in self.grids]
            points = _subdivide_cells(nodes, size)
            others = tuple(np.delete(range(len(shape)), axis))
            densities = [x.weights.reshape(shape).sum(axis=others) for x in fits]
        rest, full = (softmax(CubicSpline(nodes, np.log(x + 1e-300))(points)) for x in densities)
        order = np.argsort(-rest)
        levels = np.linspace(0, 1, CELL_COUNT + 1)
        cells = np.diff(np.interp(levels, *(np.r_[0, x[order].cumsum()] for x in (rest, full))))
        means = [x @ points for x in (rest, full)]
        sds = [np.sqrt(x @ (points - x @ points) ** 2) for x in (rest, full)]
        sign = np.sign(cells[0] - levels[1])
        return {
            "gain": 100 * sign * (1 - entr(cells).sum() / np.log(CELL_COUNT)),
            "shift": (means[1] - means[0]) / sds[0],
            "sd_ratio": sds[1] / sds[0],
        }


def create_midpoints(lower: float, upper: float, count: int) -> FloatArray:
    """Return the nodes of the midpoint rule."""
    return lower + (upper - lower) * (np.arange(count) + 0.5) / count


def _subdivide_cells(nodes: FloatArray, count: int) -> FloatArray:
    half_step = (nodes[1] - nodes[0]) / 2
    return create_midpoints(nodes[0] - half_step, nodes[-1] + half_step, count)


class Case(NamedTuple):
    """A model of the columns ``y``, ``x`` and ``site``, and its names for `MixedModel`'s terms."""

    build: Callable[[pd.DataFrame], Any]
    effect_names: list[str]
    parameter_names: list[str]
    has_known_sds: bool = False


def _build_intercept_model(data: pd.DataFrame, is_centered: bool) -> pm.Model:
    with pm.Model() as model:
        intercept, slope = (pm.Normal(x, 0, COEFFICIENT_PRIOR_SD) for x in ("intercept", "slope"))
        tau, shape = pm.HalfNormal("tau", TAU_PRIOR_SCALE), len(GROUP_SIZES)
        if is_centered:
            means = pm.Normal("effect", intercept, tau, shape=shape)
        else:
            means = intercept + tau * pm.Normal("effect", shape=shape)
        mean = means[data["site"].to_numpy()] + slope * data["x"].to_numpy()
        pm.Normal("y", mean, pm.HalfNormal("sigma", SIGMA_PRIOR_SCALE), observed=data["y"])
    return model


def _build_bambi_model(data: pd.DataFrame, terms: str) -> Any:
    import bambi as bmb

    tau, sigma = (bmb.Prior("HalfNormal", sigma=x) for x in (TAU_PRIOR_SCALE, SIGMA_PRIOR_SCALE))
    coefficient = bmb.Prior("Normal", mu=0, sigma=COEFFICIENT_PRIOR_SD)
    priors = {"Intercept": coefficient, "x": coefficient, "sigma": sigma}
    priors["group_specific"] = bmb.Prior("Normal", mu=0, sigma=tau)
    return bmb.Model(f"y ~ x + {terms}", data, priors=priors)


def _build_known_sd_model(data: pd.DataFrame) -> pm.Model:
    site, x = data["site"].to_numpy(), data["x"].to_numpy()
    with pm.Model() as model:
        intercepts, slopes = (
            pm.Normal(f"{name}s", pm.Normal(name, 0, COEFFICIENT_PRIOR_SD), shape=len(GROUP_SIZES))
            for name in ("intercept", "slope")
        )
        pm.Normal("y", intercepts[site] + slopes[site] * x, 1, observed=data["y"])
    return model


_NAMES = ["intercept", "slope", "tau", "sigma"]
CASES = {
    "known SDs, two effects": Case(
        _build_known_sd_model, ["intercepts", "slopes"], _NAMES[:2], has_known_sds=True
    ),
    "centered": Case(partial(_build_intercept_model, is_centered=True), ["effect"], _NAMES),
    "non-centered": Case(partial(_build_intercept_model, is_centered=False), ["effect"], _NAMES),
    "Bambi, random intercept": Case(
        partial(_build_bambi_model, terms="(1|site)"),
        ["1|site"],
        ["Intercept", "x", "1|site_sigma", "sigma"],
    ),
    "Bambi, random slope": Case(
        partial(_build_bambi_model, terms="(x|site)"),
        ["1|site", "x|site"],
        ["Intercept", "x", "1|site_sigma", "x|site_sigma", "sigma"],
    ),
}


def measure_errors(case: Case, seed: int) -> pd.DataFrame:
    """Return each estimate's ``error`` in MCSEs, on simulated data in which site 4 is shifted."""
    rng, count = np.random.default_rng(seed), len(case.effect_names)
    site = np.repeat(np.arange(len(GROUP_SIZES)), GROUP_SIZES)
    x = np.column_stack([np.ones(len(site)), rng.normal(size=len(site))])
    # Bambi's prior is on the intercept at the mean of x.
    x[:, 1] -= x[:, 1].mean()
    effects = rng.normal(0, 0.6, (len(GROUP_SIZES), count))[site]
    y = rng.normal(x @ [1, 0.5] + np.vecdot(x[:, :count], effects) + 3 * (site == 4))
    grids = [create_midpoints(0, 4.5, 90 // count)] * count + [create_midpoints(0.4, 2, 32)]
    exact = MixedModel(x, y, site, [np.ones(1)] * (count + 1) if case.has_known_sds else grids)
    data = pd.DataFrame({"y": y, "x": x[:, 1], "site": site})
    result = pc.compare_groups(case.build(data), {"y": site}, random_seed=seed, progressbar=False)

    summary, rows = result.summary(), []
    for group in range(len(GROUP_SIZES)):
        for name, p in zip(case.effect_names, exact.compute_effect_p_values(group), strict=True):
            rows.append((summary.loc[(f"{name}[{group}]", group)], "conflict_p", p))
        if case.has_known_sds:
            p = exact.compute_joint_p_value(group)
            rows.append((result.by_group.loc[group], "conflict_p", p))
        for index, name in enumerate(case.parameter_names):
            expected = exact.compute_pooling_effects(group, index)
            rows += [(summary.loc[(name, group)], *item) for item in expected.items()]
    return pd.DataFrame(
        [
            (row.name, column, row[column], value, (row[column] - value) / row[f"mcse_{column}"])
            for row, column, value in rows
        ],
        columns=["row", "column", "estimate", "expected", "error"],
    )

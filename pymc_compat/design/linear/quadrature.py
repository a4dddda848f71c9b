"""The information of any evidence function in the linear model, by integration over log z.

In the basis of `Spectrum`, log z is a sum of independent quadratics in standard normal variables.
A quadrature rule for its distribution is built by convolving their rules one at a time.
"""

from functools import cache

import numpy as np
from numpy.polynomial import legendre

from pymc_compat._typing import FloatArray
from pymc_compat.design.evidence import Evidence
from pymc_compat.numerics import log_arithmetic as logs

PANEL_NODE_COUNT = 8
PANEL_NODES, PANEL_WEIGHTS = legendre.leggauss(PANEL_NODE_COUNT)
# Maps a panel's Legendre moments to the weights at `PANEL_NODES` that have the same moments.
MOMENTS_TO_WEIGHTS = (
    legendre.legvander(PANEL_NODES, PANEL_NODE_COUNT - 1)
    * PANEL_WEIGHTS[:, None]
    * (np.arange(PANEL_NODE_COUNT) + 0.5)
).T
# Panel edges in |log z|: dense near 0, where evidence functions are curved, and then geometric.
LOG_Z_EDGES = np.r_[np.arange(0, 2, 0.25), 2:8, 8:20:2, 20:100:4, 100 * 1.5 ** np.arange(100)]
# Panel edges for a standard normal variable, which has probability 4e-33 outside them.
NORMAL_EDGES = np.linspace(-12, 12, 49)
# The quasi-Monte Carlo outcomes per hypothesis that score a design during a search.
SOBOL_POINT_COUNT = 512


def integrate_log_information(
    eigenvalues: FloatArray,
    squared_shifts: FloatArray,
    evidence: Evidence,
    log_z1: float,
    dual: bool,
) -> float:
    """Return the log information of one design, or infinity if the integral diverges."""
    # The integrand is curved near z = 1 and near z1·z = 1.
    edges = np.unique(np.r_[-LOG_Z_EDGES, LOG_Z_EDGES, -LOG_Z_EDGES - log_z1, LOG_Z_EDGES - log_z1])
    rules = []
    for is_under_h1 in (False, True):
        coefficients = _compute_log_z_coefficients(eigenvalues, squared_shifts, is_under_h1)
        rules.append(_build_log_z_rule(np.transpose(coefficients), edges))
    log_z, weights = np.hstack(rules)
    if dual:
        evidence, log_z1, log_z = evidence.with_prior(1 - evidence.pi0), -log_z1, -log_z
    log_integrand = evidence.compute_log_integrand(log_z1, log_z)
    if not (log_integrand < np.inf).all():
        return np.inf
    log_abs_terms = log_integrand + logs.log(np.abs(weights))
    log_scale = max(log_abs_terms.max(), -1e300)
    terms = np.sign(weights) * np.exp(log_abs_terms - log_scale)
    # A heuristic test of divergence: the integrand grows by more than exp(40), and the nodes at
    # the truncation limit of the rule contribute more than 1% of the sum.
    typical_log_integrand = np.median(log_integrand[weights > 1e-6])
    is_extreme = (np.abs(weights) < 1e-26) & (log_integrand > 40 + typical_log_integrand)
    is_steep = log_integrand.max() > 40 + abs(log_z1)
    if is_steep and np.abs(terms[is_extreme]).sum() > 0.01 * abs(terms.sum()):
        return np.inf
    return float(logs.log(terms.sum()) + log_scale)


def approximate_log_information(
    eigenvalues: FloatArray, squared_shifts: FloatArray, evidence: Evidence, log_z1: float
) -> FloatArray:
    """Return the log information of each design up to a constant, by quasi-Monte Carlo."""
    normals = _generate_sobol_normals(eigenvalues.shape[1])
    log_z = []
    for is_under_h1 in (False, True):
        constant, linear, quadratic = _compute_log_z_coefficients(
            eigenvalues, squared_shifts, is_under_h1
        )
        log_z.append(constant.sum(axis=1)[:, None] + linear @ normals + quadratic @ normals**2)
    return logs.logsumexp(evidence.compute_log_integrand(log_z1, np.hstack(log_z)))


@cache
def _generate_sobol_normals(dimension: int) -> FloatArray:
    from scipy.stats import norm, qmc

    corners = qmc.Sobol(dimension, scramble=False).random(SOBOL_POINT_COUNT)
    return np.asarray(norm.ppf(corners + 0.5 / SOBOL_POINT_COUNT).T)


def _compute_log_z_coefficients(
    eigenvalues: FloatArray, squared_shifts: FloatArray, is_under_h1: bool
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return (a, b, c) such that log z = Σ (a + b·u + c·u²), for standard normal variables u."""
    variances = 1 + eigenvalues
    if is_under_h1:
        constant = (np.log1p(eigenvalues) - squared_shifts) / 2
        return constant, -np.sqrt(squared_shifts * variances), -eigenvalues / 2
    constant = (np.log1p(eigenvalues) + squared_shifts / variances) / 2
    return constant, -np.sqrt(squared_shifts) / variances, -eigenvalues / variances / 2


def _build_log_z_rule(coefficients: FloatArray, edges: FloatArray) -> FloatArray:
    """Return nodes and weights for a sum of independent quadratics, one per row (a, b, c)."""
    nodes, weights = np.zeros(1), np.ones(1)
    for constant, linear, quadratic in coefficients[np.abs(coefficients).max(axis=1) > 1e-14]:
        # Split the range of the normal variable wherever the quadratic crosses a panel edge.
        with np.errstate(all="ignore"):
            numerator = (np.sqrt(linear**2 - 4 * quadratic * (constant - edges)) - linear) / 2
            roots = np.r_[numerator / quadratic, (constant - edges) / numerator]
        breakpoints = np.union1d(NORMAL_EDGES, roots[np.abs(roots) < NORMAL_EDGES[-1]])
        half_widths = np.diff(breakpoints)[:, None] / 2
        normals = breakpoints[:-1, None] + half_widths * (1 + PANEL_NODES)
        masses = half_widths * PANEL_WEIGHTS * np.exp(-(normals**2) / 2) / np.sqrt(2 * np.pi)
        values, masses = _compress_rule(
            constant + linear * normals + quadratic * normals**2, masses, edges
        )
        nodes, weights = _compress_rule(
            np.add.outer(nodes, values), np.outer(weights, masses), edges
        )
    return np.array([nodes, weights])


def _compress_rule(
    nodes: FloatArray, weights: FloatArray, edges: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return a rule with `PANEL_NODE_COUNT` nodes per panel, and the same moments in each."""
    is_significant = np.abs(weights) > 1e-36
    nodes, weights = nodes[is_significant], weights[is_significant]
    panels = np.searchsorted(edges[1:-1], nodes)
    half_widths = np.diff(edges) / 2
    local_nodes = (nodes - edges[panels]) / half_widths[panels] - 1
    polynomials = legendre.legvander(local_nodes, PANEL_NODE_COUNT - 1)
    moments = np.array([np.bincount(panels, weights * column) for column in polynomials.T]).T
    occupied = np.flatnonzero(moments[:, 0])
    new_nodes = edges[occupied, None] + half_widths[occupied, None] * (1 + PANEL_NODES)
    return new_nodes.ravel(), (moments[occupied] @ MOMENTS_TO_WEIGHTS).ravel()

"""Integrate a function of log densities over their whole support, or detect divergence.

The support is split into segments at its bounds and at the medians. On each segment the variable
of integration t is the log distance to an endpoint, in which the log density of a pole or of a
power-law tail is linear. Beyond the resolution of floating point that line is extrapolated, so a
density such as (1 - x)^-0.9, with a tenth of its mass within 1e-10 of the bound, is still
integrated accurately. The rule is adaptive Gauss-Lobatto quadrature, on the log scale.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, log_expit

from pymc_compat._typing import FloatArray
from pymc_compat.numerics.log_arithmetic import exp

type LogDensityFunction = Callable[[FloatArray], FloatArray]
# The log of an absolute value, and its sign.
type SignedLog = tuple[FloatArray, FloatArray | float]
# Takes one array of log densities per distribution.
type LogIntegrand = Callable[..., SignedLog]

# The largest |t|. An integrand that decays more slowly than exp(-1e-6 |t|) counts as divergent.
_MAX_POSITION = 3e7
# The error of one panel, relative to the integral of the absolute value, at which it is accepted.
_PANEL_TOLERANCE = 1e-11
# Refinement stops, with the remaining error reported, above either limit.
_MAX_ACTIVE_PANELS, _MAX_BISECTIONS = 512, 45
# The 11-point Gauss-Lobatto rule. Its nodes include a panel's edges, so it detects a jump near one.
_LEGENDRE = np.polynomial.Legendre.basis(10)
_NODES = np.array([-1, *_LEGENDRE.deriv().roots().real, 1])
_WEIGHTS = 2 / (110 * _LEGENDRE(_NODES) ** 2)
# The non-negative values of t at which the initial panels meet.
_INITIAL_EDGES = np.concatenate([np.arange(0, 8, 0.5), np.geomspace(8, _MAX_POSITION, 60)])


class LogIntegral(NamedTuple):
    """The value `sign` * exp(`log_magnitude`), with its error relative to ∫ |integrand|."""

    log_magnitude: float
    sign: float = 1.0
    relative_error: float = 0.0

    @classmethod
    def from_value(cls, value: float) -> Self:
        """Represent an exact value."""
        return cls(math.log(abs(value)) if value else -math.inf, math.copysign(1, value))

    def __float__(self) -> float:
        return float(self.sign * exp(self.log_magnitude))


@dataclass(frozen=True)
class _Segment:
    """The points from a finite `start` to a `stop` that may be infinite, by position t.

    t is the logit of the fraction of a bounded segment, and log(distance / `scale`) otherwise.
    """

    start: float
    stop: float
    scale: float

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.stop))

    def to_points(self, t: FloatArray) -> FloatArray:
        if not self.is_bounded:
            return np.asarray(self.start + np.copysign(self.scale, self.stop) * np.exp(t))
        offset = (self.stop - self.start) * expit(-np.abs(t))
        return np.asarray(np.where(t < 0, self.start + offset, self.stop - offset))

    def to_positions(self, points: FloatArray) -> FloatArray:
        denominator = np.abs(self.stop - points) if self.is_bounded else self.scale
        return np.asarray(np.log(np.abs(points - self.start)) - np.log(denominator))

    def compute_log_jacobian(self, t: FloatArray) -> FloatArray:
        """Return log |dx/dt|."""
        if not self.is_bounded:
            return np.asarray(np.log(self.scale) + t)
        return np.asarray(np.log(abs(self.stop - self.start)) + log_expit(t) + log_expit(-t))

    def find_resolution_limit(self, side: int) -> float:
        """Return the last t towards `start` (`side` -1) or `stop` (1) that floats resolve."""
        endpoint = abs(self.start if side < 0 else self.stop)
        if np.isinf(endpoint):
            return 570 - max(float(np.log(self.scale)), 0)  # x stays below 1e250.
        length = abs(self.stop - self.start) if self.is_bounded else self.scale
        min_distance = max(min(1e-9 * endpoint, 1e-6 * self.scale), 1e-13 * endpoint, 1e-250)
        return side * max(float(np.log(length) - np.log(min_distance)), 3)


class _Asymptote(NamedTuple):
    """The last position at which a log density is evaluated, and the line that extrapolates it.

    `slope` is per unit of t outward. `is_concave` if the slope is still falling, as in a normal.
    """

    position: float
    value: float
    slope: float
    is_concave: bool = False


@dataclass(frozen=True, eq=False)
class _SegmentLogDensity:
    """A log density as a function of the position on one segment."""

    segment: _Segment
    function: LogDensityFunction

    @cached_property
    def asymptotes(self) -> tuple[_Asymptote, _Asymptote]:
        """The asymptotes towards the start and towards the stop."""
        return self._fit_asymptote(-1), self._fit_asymptote(1)

    def __call__(self, t: FloatArray) -> FloatArray:
        """Evaluate at any positions, extrapolating beyond the asymptotes' positions."""
        first, last = self.asymptotes
        values = np.where(
            t < first.position,
            first.value + first.slope * (first.position - t),
            last.value + last.slope * (t - last.position),
        )
        is_inside = (first.position <= t) & (t <= last.position)
        values[is_inside] = self._evaluate_directly(t[is_inside])
        return values

    def _evaluate_directly(self, t: FloatArray) -> FloatArray:
        values = self.function(self.segment.to_points(t))
        return np.where(values < np.inf, values, -np.inf)

    def _find_last_accurate_index(self, t: FloatArray) -> int:
        """Return the last index with a usable value, or -1."""
        values = self._evaluate_directly(t)
        # A value from -746 to -700 may be the log of a subnormal number, which has few digits.
        is_accurate = (np.abs(values) < 1e250) & ((values > -700) | (values < -746))
        return int(np.flatnonzero(is_accurate).max(initial=-1))

    def _truncate_at_breakdown(self, t: FloatArray) -> FloatArray:
        """Truncate `t` where the mass has decayed, if further out the formula gives mass > e¹⁰."""
        log_mass = self._evaluate_directly(t) + self.segment.compute_log_jacobian(t)
        has_decayed = (np.maximum.accumulate(log_mass) > -10) & (log_mass < -25)
        index = has_decayed.argmax()
        return t[: index + 1] if has_decayed.any() and log_mass[index:].max() > 10 else t

    def _fit_asymptote(self, side: int) -> _Asymptote:
        first, last = (self.segment.find_resolution_limit(end) for end in (-side, side))
        t = side * np.concatenate([-_INITIAL_EDGES[:0:-1], _INITIAL_EDGES])
        t = np.append(t[(side * t > side * first) & (side * t < side * last)], last)
        t = self._truncate_at_breakdown(t)
        index = self._find_last_accurate_index(t)
        if index < 0:
            return _Asymptote(last, -np.inf, 0.0)
        if index < len(t) - 1:
            t = np.linspace(t[index], t[index + 1], 33)
            index = self._find_last_accurate_index(t)
            if abs(t[index]) < 15 and self._evaluate_directly(t[[index]])[0] > -100:
                return _Asymptote(t[-1], -np.inf, 0.0)  # A bound of the support, not underflow.
        probes = self.segment.to_points(t[index] - side * np.array([0.5, 0.25, 0]))
        values, t = self.function(probes), self.segment.to_positions(probes)
        slopes = np.diff(values) / np.abs(np.diff(t))
        inner, outer = np.nan_to_num(slopes, posinf=0, neginf=0)
        return _Asymptote(t[-1], values[-1], outer, bool(outer < min(inner, 0) - 1e-4))


@dataclass(frozen=True, eq=False)
class SegmentQuadrature:
    """Log densities on one segment, with the positions of the initial panels' edges."""

    segment: _Segment
    log_densities: Sequence[_SegmentLogDensity]
    edges: FloatArray

    def integrate(self, integrand: LogIntegrand) -> LogIntegral:
        """Bisect each panel until its estimate agrees with the sum over its halves."""
        edges, divergence_sign = self._trim_edges(integrand)
        if divergence_sign:
            return LogIntegral(np.inf, divergence_sign)
        lower, upper = edges[:-1], edges[1:]
        # Sums are kept in units of exp(log_scale), the largest value so far.
        log_scale = self._evaluate_integrand(integrand, (lower + upper) / 2)[0].max(initial=-np.inf)
        if np.isinf(log_scale):
            return LogIntegral(log_scale)
        total = absolute_total = 0.0
        for _ in range(_MAX_BISECTIONS):
            middle = (lower + upper) / 2
            starts, stops = np.array([lower, lower, middle]), np.array([upper, middle, upper])
            half_widths = (stops - starts)[..., None] / 2
            nodes = starts[..., None] + half_widths * (1 + _NODES)
            logs, signs = self._evaluate_integrand(integrand, nodes)
            if (maximum := max(log_scale, logs.max())) == np.inf:
                return LogIntegral(np.inf)
            rescaling, log_scale = np.exp(log_scale - maximum), maximum
            total, absolute_total = total * rescaling, absolute_total * rescaling
            coarse, left, right = (signs * np.exp(logs - log_scale) * half_widths) @ _WEIGHTS
            refined = left + right
            errors = np.abs(coarse - refined) / (absolute_total + np.abs(refined).sum() + 1e-300)
            is_active = errors > _PANEL_TOLERANCE
            total += refined[~is_active].sum()
            absolute_total += np.abs(refined[~is_active]).sum()
            if not 0 < is_active.sum() <= _MAX_ACTIVE_PANELS:
                break
            lower, upper = starts[1:, is_active].ravel(), stops[1:, is_active].ravel()
        total += refined[is_active].sum()
        return LogIntegral(log_scale + np.log(abs(total)), np.sign(total), errors[is_active].sum())

    def _evaluate_integrand(
        self, integrand: LogIntegrand, t: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log magnitude, with the Jacobian, and the sign. NaN counts as zero."""
        logs, signs = integrand(*(log_density(t) for log_density in self.log_densities))
        logs = logs + self.segment.compute_log_jacobian(t)
        return np.where(np.isnan(logs), -np.inf, logs), np.nan_to_num(signs + np.zeros_like(t))

    def _trim_edges(self, integrand: LogIntegrand) -> tuple[FloatArray, float]:
        """Return the edges without negligible tails, and the sign of a divergent tail or 0."""
        edges = self.edges
        # Linear extrapolation overstates a concave tail, so that is tested where it starts.
        by_side = zip(*(log_density.asymptotes for log_density in self.log_densities), strict=True)
        lower, upper = ([tail.position for tail in tails if tail.is_concave] for tails in by_side)
        first, last = max(lower, default=edges[0]), min(upper, default=edges[-1])
        inner_edges = edges[(first <= edges) & (edges <= last)]
        negligible = self._evaluate_integrand(integrand, inner_edges)[0].max(initial=-np.inf) - 60
        for side, concave_start, end in ((-1, first, edges[0]), (1, last, edges[-1])):
            # At each position, the log integrand must have fallen by `min_decrease` over `span`.
            checks = [] if concave_start == end else [(concave_start, 0.25, 1e-7)]
            checks += [(end, _MAX_POSITION / 2, 15.0)] if abs(end) == _MAX_POSITION else []
            for position, span, min_decrease in checks:
                probes = np.array([position - side * span, position])
                (inner, outer), signs = self._evaluate_integrand(integrand, probes)
                if outer > -np.inf and outer >= max(negligible, inner - min_decrease):
                    return edges, float(signs[1])
                if outer <= min(negligible, inner):
                    edges = edges[side * edges <= side * position]
                    break
        return edges, 0.0


def build_segment_quadratures(
    functions: Sequence[LogDensityFunction],
    supports: Sequence[tuple[float, float]],
    quantiles: Sequence[FloatArray],
) -> list[SegmentQuadrature]:
    """Split the union of `supports` into segments.

    Each of `functions` has a support, and increasing quantiles at levels symmetric around 0.5.
    """
    widths = [np.ptp(points[[len(points) // 4, -1 - len(points) // 4]]) for points in quantiles]
    scale = max(min(widths), 1e-200)
    breakpoints = {bound for support in supports for bound in support}
    for points in quantiles:
        median = points[len(points) // 2]
        if min(abs(median - other) for other in breakpoints) > max(1e-9 * scale, 1e-200):
            breakpoints.add(median)
    all_quantiles, zero_density = (
        np.concatenate(quantiles),
        partial(np.full_like, fill_value=-np.inf),
    )
    quadratures = []
    for lower, upper in pairwise(sorted(breakpoints)):
        start, stop = (upper, lower) if np.isinf(lower) else (lower, upper)
        segment = _Segment(start, stop, max(scale, 1e-9 * abs(start)))
        log_densities = [
            _SegmentLogDensity(segment, function if low <= lower <= upper <= high else zero_density)
            for function, (low, high) in zip(functions, supports, strict=True)
        ]
        edges = [
            *-_INITIAL_EDGES,
            *_INITIAL_EDGES,
            *segment.to_positions(all_quantiles[(lower < all_quantiles) & (all_quantiles < upper)]),
            *(tail.position for log_density in log_densities for tail in log_density.asymptotes),
        ]
        quadratures.append(SegmentQuadrature(segment, log_densities, np.unique(edges)))
    return quadratures


def build_power_tail_quadrature(
    start: float, log_densities: Sequence[FloatArray], distances: FloatArray
) -> SegmentQuadrature:
    """Extrapolate, from the distance `start`, power laws through values at two `distances`."""
    segment = _Segment(0.0, np.inf, start)

    def fit_power_law(values: FloatArray) -> _SegmentLogDensity:
        slope = (values[1] - values[0]) / np.log(distances[1] / distances[0])
        return _SegmentLogDensity(segment, lambda x: values[1] + slope * np.log(x / distances[1]))

    return SegmentQuadrature(segment, list(map(fit_power_law, log_densities)), _INITIAL_EDGES)


def sum_integrals(integrals: Sequence[LogIntegral] | FloatArray) -> LogIntegral:
    """Sum integrals, or rows of their fields. Infinities of opposite sign give NaN."""
    logs, signs, errors = np.array(integrals).T
    maximum = logs.max()
    if np.isinf(maximum):
        is_defined = maximum < 0 or np.ptp(signs[logs == maximum]) == 0
        return LogIntegral(maximum if is_defined else np.nan, signs[logs.argmax()])
    magnitudes = np.exp(logs - maximum)
    total = magnitudes @ signs
    relative_error = magnitudes @ errors / magnitudes.sum()
    return LogIntegral(maximum + np.log(abs(total)), np.sign(total), relative_error)

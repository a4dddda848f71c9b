"""Choose the best points from a set of candidates."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from pymc_compat._diagnostics import Diagnosis
from pymc_compat._random import create_generator
from pymc_compat._typing import FloatArray, IntArray
from pymc_compat._validation import validate_choice, validate_integer
from pymc_compat.design.evidence import EvidenceLike
from pymc_compat.design.exchange import PointExchange, find_ties
from pymc_compat.design.hypotheses import Criterion, Hypotheses, LogCriterion, SearchBudget
from pymc_compat.errors import InputError
from pymc_compat.numerics import log_arithmetic as logs

# Bounds the index array of an exhaustive search (designs × points) to 240 MB.
MAX_ENUMERATED_INDICES = 30_000_000
# Bounds the time of point exchange, which grows at least quadratically with `n_points`.
MAX_DESIGN_POINTS = 500
# Bound the two ways to request a longer search. A default search takes seconds, so these allow
# up to about an hour: this many starts, or this multiple of `SearchBudget.max_exhaustive_designs`.
MAX_STARTS = 1000
MAX_EXHAUSTIVE_BUDGET_MULTIPLE = 1000
# One call of `score_designs` receives at most this many designs and array elements (16 MB).
MAX_BATCH_DESIGNS, MAX_BATCH_ELEMENTS = 256, 2_000_000


@dataclass(frozen=True, eq=False)
class Design:
    """The result of `optimize`.

    Attributes
    ----------
    indices : array of int
        The chosen candidates in increasing order, each as often as it is used.
    value, mcse : float
        The criterion of that design and its Monte Carlo error, which is 0 if it is exact.
    log_value : float
        The logarithm of `value`, still finite where overwhelming evidence makes that 0 or infinite.
    ties : array of int, one row per design
        The designs found to be as good, starting with `indices`: equal up to rounding, or within
        one Monte Carlo error. Only an exhaustive search with an exact criterion lists them all.
    method : str
        ``"exhaustive"`` or ``"exchange"``. An exchange may stop at a local optimum.
    n_evaluated : int
        The number of designs that were scored.
    diagnosis : str
        Empty, or a few words on why the value is not to be trusted.
    """

    indices: IntArray
    value: float
    mcse: float
    log_value: float = field(repr=False)
    ties: IntArray = field(repr=False)
    method: str
    n_evaluated: int
    diagnosis: Diagnosis
    hypotheses: Hypotheses[Any] = field(repr=False)
    candidates: FloatArray = field(repr=False)
    criterion: Criterion = field(repr=False)

    @property
    def points(self) -> FloatArray:
        """The chosen rows of the candidates, ready for `update`."""
        return self.candidates[self.indices]

    def efficiency(self, design: Any) -> float:
        """Return the criterion of your own `design`, given as points, over that of the best.

        For ``"D"`` in the linear model it is the usual p-th root of the ratio of determinants.
        """
        points = self.hypotheses.validate_design(design, "design")
        log_value = self._compute_log_value(points)
        if log_value == self.log_value:  # Their difference is NaN if both are infinite.
            return 1.0
        exponent = self.hypotheses.get_efficiency_exponent(self.criterion)
        return float(logs.exp(exponent * (log_value - self.log_value)))

    def profile(self, indices: Any = slice(None), *, log: bool = False) -> FloatArray:
        """Return the criterion, or its log, of one observation at each candidate in `indices`."""
        one_point_designs = self.candidates[indices][:, None]
        log_values = np.array([self._compute_log_value(points) for points in one_point_designs])
        return log_values if log else logs.exp(log_values)

    def _compute_log_value(self, points: FloatArray) -> float:
        return self.hypotheses.evaluate_criterion(points, self.criterion).log_value


def optimize(
    hypotheses: Hypotheses[Any],
    candidates: Any,
    n_points: int,
    criterion: EvidenceLike = "posterior_prior_ratio",
    *,
    repeats: bool = True,
    method: Literal["auto", "exhaustive", "exchange"] = "auto",
    n_starts: int | None = None,
    random_seed: int | np.random.Generator | None = 0,
) -> Design:
    """Choose the `n_points` candidates that maximise the criterion.

    Parameters
    ----------
    hypotheses : LinearHypotheses, GaussianProcessHypotheses or ModelHypotheses
        After `update`, the choice is the best continuation of the data so far.
    candidates : array
        One row per point that could be observed.
    n_points : int
        At most 500.
    criterion : str or callable
        An evidence function (see `evidence_function`), or ``"D"`` to design for estimation:
        det(MᵀM + R⁻¹) in the linear model, and Lindley's information otherwise.
    repeats : bool
        Whether a candidate may be chosen more than once.
    method : {"auto", "exhaustive", "exchange"}
        ``"auto"`` tries every design if that takes seconds. Otherwise it exchanges points from
        several starts, in time at most linear in the number of candidates.
    n_starts : int, optional
        The number of starts of an exchange, at most 1,000. The default is from 2 to 10, depending
        on the cost of the criterion.
    random_seed : int or Generator, optional
        Seeds the starts. The default makes the search repeatable.

    Returns
    -------
    Design

    Notes
    -----
    A simulated criterion, or your own evidence function, ranks designs by a quick approximation
    and evaluates only the leading ones in full.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_compat as pc
    >>> h = pc.design.LinearHypotheses([0, 0], [0, 1], 0.1 * np.eye(2))
    >>> line = np.vander([-1, 0, 1], 2, increasing=True)
    >>> best = pc.design.optimize(h, line, 2, "D")
    >>> best.indices, round(best.efficiency(line[[1, 2]]), 3)
    (array([0, 2]), 0.954)
    """
    if not isinstance(hypotheses, Hypotheses):
        raise InputError(
            f"hypotheses is a {type(hypotheses).__name__}; give LinearHypotheses, "
            "GaussianProcessHypotheses or ModelHypotheses"
        )
    validate_choice("method", method, ("auto", "exhaustive", "exchange"))
    candidate_rows = hypotheses.validate_design(candidates, "candidates")
    candidate_count = len(candidate_rows)
    n_points = _validate_point_count(n_points, candidate_count, repeats)
    resolved_criterion = hypotheses.resolve_criterion(criterion)
    budget = hypotheses.get_search_budget(resolved_criterion, n_points)
    if n_starts is not None:
        budget = budget._replace(start_count=validate_integer(n_starts, "n_starts", 1, MAX_STARTS))
    design_count = _count_designs(candidate_count, n_points, repeats)
    if method == "auto":
        # With one point, the full scan of point exchange would score every design anyway.
        is_affordable = design_count <= budget.max_exhaustive_designs or (
            n_points == 1 and budget.has_full_scan
        )
        method = "exhaustive" if is_affordable else "exchange"

    scorer = _DesignScorer(hypotheses, candidate_rows, resolved_criterion)
    if method == "exhaustive":
        max_designs = min(
            MAX_ENUMERATED_INDICES // n_points,
            int(MAX_EXHAUSTIVE_BUDGET_MULTIPLE * budget.max_exhaustive_designs),
        )
        if design_count > max_designs:
            raise InputError(
                f"method is 'exhaustive', but there are more than {max_designs:,} designs of "
                f"{n_points} points from {candidate_count} candidates; use method='exchange'"
            )
        designs = _enumerate_designs(candidate_count, n_points, repeats)
        scores = scorer(designs)
    else:
        rng = create_generator(random_seed)
        exchange = PointExchange(scorer, candidate_rows, repeats, budget, rng)
        designs, scores = exchange.search_designs(n_points)

    ties, best = scorer.select_best_designs(designs, scores, budget)
    return Design(
        indices=ties[0],
        value=best.value,
        mcse=best.mcse,
        log_value=float(best.log_value),
        ties=ties,
        method=method,
        n_evaluated=scorer.scored_count,
        diagnosis=best.diagnosis,
        hypotheses=hypotheses,
        candidates=candidate_rows,
        criterion=resolved_criterion,
    )


def _validate_point_count(n_points: int, candidate_count: int, repeats: bool) -> int:
    n_points = validate_integer(n_points, "n_points")
    if n_points > MAX_DESIGN_POINTS:
        raise InputError(
            f"n_points is {n_points:,}; plan at most {MAX_DESIGN_POINTS} at a time, then repeat "
            "that design, or update and plan again"
        )
    if not repeats and n_points > candidate_count:
        raise InputError(
            f"n_points is {n_points}, but there are {candidate_count} candidates; "
            "give more candidates or set repeats=True"
        )
    return n_points


@dataclass
class _DesignScorer:
    """Scores designs, given as rows of candidate indices, in batches of bounded memory."""

    hypotheses: Hypotheses[Any]
    candidates: FloatArray
    criterion: Criterion
    scored_count: int = 0

    def __call__(self, designs: IntArray) -> FloatArray:
        self.scored_count += len(designs)
        elements_per_design = designs.shape[1] * self.candidates[0].size
        batch_size = int(np.clip(MAX_BATCH_ELEMENTS // elements_per_design, 1, MAX_BATCH_DESIGNS))
        batches = np.split(designs, range(batch_size, len(designs), batch_size))
        return np.concatenate(
            [
                self.hypotheses.score_designs(self.candidates[batch], self.criterion)
                for batch in batches
            ]
        )

    def _evaluate_design(self, design: IntArray) -> LogCriterion:
        return self.hypotheses.evaluate_criterion(self.candidates[design], self.criterion)

    def select_best_designs(
        self, designs: IntArray, scores: FloatArray, budget: SearchBudget
    ) -> tuple[IntArray, LogCriterion]:
        """Return the designs that tie for the highest criterion, and the criterion of the first."""
        if not budget.finalist_count:
            ties = np.unique(designs[find_ties(scores)], axis=0)
            return ties, self._evaluate_design(ties[0])
        leading = np.argsort(-scores, kind="stable")[: budget.finalist_count]
        finalists, log_values = designs[leading], scores[leading]
        evaluated = finalists[:1] if budget.has_final_scores else finalists
        results = [self._evaluate_design(design) for design in evaluated]
        log_values[: len(results)] = [result.log_value for result in results]
        order = np.argsort(-log_values, kind="stable")
        best = results[order[0]]
        is_tied = log_values[order] >= best.log_value - max(1e-9, best.relative_error)
        return finalists[order[is_tied]], best


def _count_designs(candidate_count: int, point_count: int, repeats: bool) -> int:
    return math.comb(candidate_count + (point_count - 1 if repeats else 0), point_count)


def _enumerate_designs(candidate_count: int, point_count: int, repeats: bool) -> IntArray:
    combine = itertools.combinations_with_replacement if repeats else itertools.combinations
    indices = itertools.chain.from_iterable(combine(range(candidate_count), point_count))
    return np.fromiter(indices, dtype=np.int64).reshape(-1, point_count)

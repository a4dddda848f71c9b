"""Point exchange: local search for a design, by replacing one of its points at a time.

This is the modified Fedorov algorithm of Cook and Nachtsheim (1980), *A Comparison of Algorithms
for Constructing Exact D-Optimal Designs*, with several starts and a subsample of the candidates.
"""

from collections.abc import Callable

import numpy as np

from pymc_compat._typing import FloatArray, IntArray
from pymc_compat.design.hypotheses import SearchBudget

# A design, as sorted indices of candidates.
type DesignIndices = tuple[int, ...]

# The leading designs of each scan that are recorded as possible finalists and ties. It exceeds
# every `SearchBudget.finalist_count`.
RECORDED_DESIGNS_PER_SCAN = 32
# A smaller difference between two scores is attributed to rounding error.
SCORE_TOLERANCE = 1e-10


def find_ties(scores: FloatArray) -> IntArray:
    """Return the indices of the scores that equal the maximum up to rounding error."""
    return np.flatnonzero(np.isclose(scores, scores.max(), rtol=1e-14, atol=SCORE_TOLERANCE))


class PointExchange:
    """A multi-start local search.

    Each start tries a fixed sample of the candidates, and the nearest neighbours of the point being
    exchanged. Only the best design is scanned against all candidates, so the time is at most linear
    in their number.
    """

    def __init__(
        self,
        score_designs: Callable[[IntArray], FloatArray],
        candidates: FloatArray,
        repeats: bool,
        budget: SearchBudget,
        rng: np.random.Generator,
    ) -> None:
        self._score_designs, self._budget, self._rng = score_designs, budget, rng
        self._allows_repeats = repeats
        rows = candidates.reshape(len(candidates), -1)
        column_sds = rows.std(axis=0)
        self._scaled_rows = rows / np.where(column_sds > 0, column_sds, 1)
        self._all_indices = np.arange(len(rows))
        # Optimal designs often use the extremes of a column, which a random sample would miss.
        sample = rng.permutation(len(rows))[: budget.candidate_sample_size]
        self._sampled_indices = np.unique(np.r_[sample, rows.argmin(axis=0), rows.argmax(axis=0)])
        self._completed_scans: set[tuple[DesignIndices, int, bool]] = set()
        self._scores: dict[DesignIndices, float] = {}

    def search_designs(self, point_count: int) -> tuple[IntArray, FloatArray]:
        """Return the leading designs and their scores, from one greedy and other random starts."""
        self._optimize_locally(self._build_greedy_design(point_count), is_full_scan=False)
        for _ in range(self._budget.start_count - 1):
            self._optimize_locally(self._draw_design(point_count), is_full_scan=False)
        if self._budget.has_full_scan and len(self._sampled_indices) < len(self._all_indices):
            best = max(self._scores, key=self._scores.__getitem__)
            self._optimize_locally(best, is_full_scan=True)
        return np.array(list(self._scores)), np.array(list(self._scores.values()))

    def _draw_design(self, point_count: int) -> DesignIndices:
        indices = self._rng.choice(self._all_indices, point_count, replace=self._allows_repeats)
        return tuple(sorted(indices.tolist()))

    def _build_greedy_design(self, point_count: int) -> DesignIndices:
        design: DesignIndices = ()
        while len(design) < point_count:
            additions = np.union1d(self._sampled_indices, self._draw_design(point_count))
            designs = self._extend_design(design, additions, 1)
            design = tuple(designs[self._score_designs(designs).argmax()].tolist())
        return design

    def _extend_design(self, base: DesignIndices, additions: IntArray, copy_count: int) -> IntArray:
        """Return one design per candidate in `additions`: `base` and `copy_count` copies of it."""
        if not self._allows_repeats:
            additions = np.setdiff1d(additions, base)
        bases = np.broadcast_to(np.array(base, dtype=np.int64), (len(additions), len(base)))
        copies = np.repeat(additions[:, None], copy_count, axis=1)
        return np.sort(np.hstack([bases, copies]), axis=1)

    def _select_replacements(self, design: DesignIndices, point: int) -> IntArray:
        """Return the sampled candidates, the neighbours of `point` and the points of `design`."""
        distances = np.square(self._scaled_rows - self._scaled_rows[point]).sum(axis=1)
        excluded_count = 0 if self._allows_repeats else len(design)
        count = min(self._budget.candidate_sample_size // 3 + excluded_count, len(distances))
        neighbors = np.argpartition(distances, count - 1)[:count]
        return np.unique(np.r_[self._sampled_indices, neighbors, design])

    def _optimize_locally(self, design: DesignIndices, is_full_scan: bool) -> None:
        """Exchange one copy of each point, then all its copies, until the score stops rising."""
        self._scores[design] = float(self._score_designs(np.array([design]))[0])
        previous = None
        while design != previous:
            previous = design
            for point in dict.fromkeys(previous):
                design = self._exchange_point(design, point, 1, is_full_scan)
                if (copy_count := design.count(point)) > 1:
                    design = self._exchange_point(design, point, copy_count, is_full_scan)

    def _exchange_point(
        self, design: DesignIndices, point: int, copy_count: int, is_full_scan: bool
    ) -> DesignIndices:
        """Return the best design that replaces `copy_count` copies of `point`, or `design`."""
        position = design.index(point)
        base = design[:position] + design[position + copy_count :]
        # The designs that a repeated scan would lead to are already recorded.
        if (base, point, is_full_scan) in self._completed_scans:
            return design
        self._completed_scans.add((base, point, is_full_scan))
        additions = self._all_indices if is_full_scan else self._select_replacements(design, point)
        designs = self._extend_design(base, additions, copy_count)
        scores = self._score_designs(designs)
        top = np.argsort(-scores, kind="stable")[:RECORDED_DESIGNS_PER_SCAN]
        self._scores.update(zip(map(tuple, designs[top].tolist()), scores[top], strict=True))
        best: DesignIndices = tuple(designs[top[0]].tolist())
        return best if self._scores[best] > self._scores[design] + SCORE_TOLERANCE else design

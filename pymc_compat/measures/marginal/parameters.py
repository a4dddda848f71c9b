"""Iterate over the scalar parameters of matched fits, in chunks and on two threads."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pymc_compat._typing import FloatArray
from pymc_compat.errors import InputError
from pymc_compat.inputs.matched import MatchedInputs
from pymc_compat.numerics.density.univariate.estimation import estimate_marginal, estimate_marginals
from pymc_compat.numerics.density.univariate.grouped_sample import group_rows
from pymc_compat.numerics.density.univariate.marginal import SupportsCdf
from pymc_compat.numerics.density.univariate.tie_classification import (
    FittedSample,
    has_ties,
    reclassify_ties,
)
from pymc_compat.numerics.hpd.comparison import (
    UnivariateDistribution,
    find_hpd_regions,
    to_marginal,
)
from pymc_compat.numerics.hpd.empirical import EmpiricalDistribution
from pymc_compat.numerics.hpd.exact_distribution import ExactDistribution
from pymc_compat.numerics.hpd.regions import (
    HpdRegions,
    RegionProbabilities,
    find_regions_of_marginals,
)
from pymc_compat.numerics.hpd.shortest_intervals import find_shortest_intervals
from pymc_compat.numerics.hpd.statistics import stack_region_probabilities
from pymc_compat.numerics.moments import Moments, compute_moments
from pymc_compat.numerics.threads import (
    hold_worker_lock,
    raise_malloc_trim_threshold,
    release_worker_lock,
)

# A chunk has at most this many parameters, and about this many draws per input (2 MB).
MAX_CHUNK_PARAMETERS, MAX_CHUNK_DRAWS = 64, 2**18
# An upper bound on the bytes of the temporary arrays of a chunk.
_CHUNK_WORKSPACE_BYTES = 2**25
# Limits how far a lazy input is read ahead of the computation, and so the memory in use.
MAX_PENDING_CHUNKS = 4
# The smallest sample that the density estimator accepts.
MIN_MARGINAL_DRAWS = 4
# Smaller draws, as of a gamma with shape 0.001, count as 0: their spacings could be subnormal.
# The limit is relative to the largest draw if that is below 1.
_UNDERFLOW_LIMIT = np.finfo(float).tiny / np.finfo(float).eps


class Parameter:
    """One scalar parameter in every input, with its marginals and HPD regions cached.

    A `source` argument is the name of an input, such as "reference".
    """

    def __init__(
        self,
        matched: MatchedInputs,
        index: int,
        columns: Mapping[str, Any],
        undo_rounding: bool = True,
    ) -> None:
        """Store the `index` of the parameter's label, and its draws or distribution by input.

        `columns` is what `MatchedInputs.iterate_columns` yields, not columns of the summary.
        `undo_rounding` is passed to `reclassify_ties`.
        """
        self._undo_decimals = undo_rounding
        self.matched, self.index, self._columns = matched, index, dict(columns)
        self._samples: dict[str, EmpiricalDistribution] = {}
        self._initial_marginals: dict[str, UnivariateDistribution] = {}
        self._marginals: dict[str, UnivariateDistribution] = {}
        self._regions: dict[tuple[str, bytes, str], HpdRegions] = {}

    @staticmethod
    def fit_chunk(chunk: list[Parameter]) -> None:
        """Estimate the marginals of all parameters together, which is faster than one by one."""
        for name, source in chunk[0].matched.sources.items():
            if source.draws is not None:
                with release_worker_lock():
                    rows = np.array([parameter._columns[name] for parameter in chunk], dtype=float)
                    sizes = np.abs(rows)
                    rows[sizes < _UNDERFLOW_LIMIT * sizes.max(1, keepdims=True).clip(max=1)] = 0
                for parameter, row in zip(chunk, rows, strict=True):
                    parameter._columns[name] = row
                    parameter.get_sample(name)  # Raises if the draws are invalid.
                grouped = group_rows(rows, source.weights)
                for parameter, marginal in zip(chunk, estimate_marginals(grouped), strict=True):
                    parameter._initial_marginals[name] = marginal

    @staticmethod
    def compute_chunk_probabilities(
        chunk: Sequence[Parameter], reference: str, other: str, levels: FloatArray, method: str
    ) -> RegionProbabilities:
        """Stack `compute_region_masses` of all parameters, finding their regions together."""
        key = (reference, levels.tobytes(), method)
        if method == "auto" and not chunk[0].is_exact(reference) and key not in chunk[0]._regions:
            marginals = [to_marginal(parameter.get_marginal(reference)) for parameter in chunk]
            all_regions = find_regions_of_marginals(marginals, levels)
            for parameter, regions in zip(chunk, all_regions, strict=True):
                parameter._regions[key] = regions
        return stack_region_probabilities(
            [
                parameter.compute_region_masses(reference, other, levels, method)
                for parameter in chunk
            ]
        )

    def is_exact(self, source: str) -> bool:
        """Return whether `source` is a SciPy distribution and not draws."""
        return self.matched.sources[source].draws is None

    def get_sample(self, source: str) -> EmpiricalDistribution:
        """Return the validated draws of `source`, with their weights."""
        if source in self._samples:
            return self._samples[source]
        draws = self.matched.validate_draws(source, self.index, self._columns[source])
        if len(draws) < MIN_MARGINAL_DRAWS:
            raise InputError(
                f"{source} has {len(draws)} draws. At least {MIN_MARGINAL_DRAWS} are needed, "
                "and a few thousand for an accurate estimate."
            )
        self._samples[source] = EmpiricalDistribution(draws, self.matched.sources[source].weights)
        return self._samples[source]

    def get_marginal(self, source: str) -> UnivariateDistribution:
        """Return the marginal distribution in `source`: exact, or estimated from the draws.

        Tied draws may be point masses, rounded values or a sampler's repeats. They are classified
        with the other inputs in view, so that all inputs treat the same values alike.
        """
        if source not in self._marginals:
            marginal = self._get_initial_marginal(source)
            if not isinstance(marginal, ExactDistribution) and has_ties(
                marginal, len(self._columns[source])
            ):
                others = [self._get_fitted_sample(name) for name in self._columns if name != source]
                marginal = reclassify_ties(
                    marginal, self.get_sample(source), others, self._undo_decimals
                )
            self._marginals[source] = marginal
        return self._marginals[source]

    def compute_moments(self, source: str) -> Moments:
        """Return the mean and the SD in `source`."""
        if self.is_exact(source):
            return Moments(*ExactDistribution(self._columns[source]).mean_and_sd)
        sample = self.get_sample(source)
        return compute_moments(sample.draws, sample.weights)

    def get_regions(self, source: str, levels: FloatArray, method: str = "auto") -> HpdRegions:
        """Return the nested HPD regions of `source` that have the probabilities `levels`."""
        key = (source, levels.tobytes(), method)
        if key not in self._regions:
            if method == "shortest" and not self.is_exact(source):
                if to_marginal(self.get_marginal(source)).kind in ("discrete", "mixed"):
                    raise InputError(
                        f"{self.matched.labels[self.index]!r} of {source} has point masses, which "
                        "method='shortest' cannot share between cells. Use the default method."
                    )
                sample = self.get_sample(source)
                self._regions[key] = find_shortest_intervals(sample.draws, sample.weights, levels)
            else:
                self._regions[key] = find_hpd_regions(self.get_marginal(source), levels)
        return self._regions[key]

    def compute_region_masses(
        self, reference: str, other: str, levels: FloatArray, method: str = "auto"
    ) -> RegionProbabilities:
        """Return the probability that `other` puts in each HPD region of `reference`."""
        regions = self.get_regions(reference, levels, method)
        return regions.compute_probabilities(self.get_cumulative(other, method))

    def get_cumulative(self, source: str, method: str = "auto") -> SupportsCdf:
        """Return the CDF of `source` that `method` uses: empirical for "shortest", else fitted."""
        is_empirical = method == "shortest" and not self.is_exact(source)
        return self.get_sample(source) if is_empirical else self.get_marginal(source)

    def _get_initial_marginal(self, source: str) -> UnivariateDistribution:
        """Return the marginal that is estimated from `source` alone."""
        if source not in self._initial_marginals:
            if self.is_exact(source):
                self._initial_marginals[source] = ExactDistribution(self._columns[source])
            else:
                sample = self.get_sample(source)
                self._initial_marginals[source] = estimate_marginal(sample.draws, sample.weights)
        return self._initial_marginals[source]

    def _get_fitted_sample(self, source: str) -> FittedSample:
        sample = None if self.is_exact(source) else self.get_sample(source)
        return FittedSample(to_marginal(self._get_initial_marginal(source)), sample)


def tabulate_parameters(
    matched: MatchedInputs,
    compute: Callable[[list[Parameter]], Mapping[str, ArrayLike]],
    advance: Callable[[int], object] = lambda _: None,
    undo_rounding: bool = True,
) -> dict[str, NDArray[Any]]:
    """Apply `compute` to chunks of parameters, and return its columns in the order of the labels.

    `advance` is called with the size of each finished chunk. `undo_rounding` is passed to
    `reclassify_ties`.
    """
    sizes = [source.draws.sizes for source in matched.sources.values() if source.draws is not None]
    draw_count = max((size["chain"] * size["draw"] for size in sizes), default=1)
    chunk_size = min(MAX_CHUNK_PARAMETERS, 1 + MAX_CHUNK_DRAWS // draw_count)
    lock = threading.Lock()
    raise_malloc_trim_threshold(_CHUNK_WORKSPACE_BYTES)

    def compute_chunk(chunk: list[Parameter]) -> Mapping[str, ArrayLike]:
        with hold_worker_lock(lock):
            Parameter.fit_chunk(chunk)
            return compute(chunk)

    parameters = (Parameter(matched, *item, undo_rounding) for item in matched.iterate_columns())
    indices: list[int] = []
    results: list[Mapping[str, ArrayLike]] = []
    pending: deque[tuple[int, Future[Mapping[str, ArrayLike]]]] = deque()

    def collect_results(max_pending: int) -> None:
        while len(pending) > max_pending:
            size, future = pending.popleft()
            results.append(future.result())
            advance(size)

    with ThreadPoolExecutor(2) as pool:
        for chunk in itertools.batched(parameters, chunk_size, strict=False):
            indices += [parameter.index for parameter in chunk]
            pending.append((len(chunk), pool.submit(compute_chunk, list(chunk))))
            collect_results(MAX_PENDING_CHUNKS)
        collect_results(0)
    if not results:
        raise InputError("The selected variables hold no parameters.")
    order = np.argsort(indices)
    return {key: np.concatenate([result[key] for result in results])[order] for key in results[0]}

import numpy as np
import pytest
from scipy import special

from pymc_compat.numerics.batch_means import compute_standard_error
from pymc_compat.numerics.density.multivariate.sample import MultivariateSample
from pymc_compat.numerics.montecarlo.bridge_sampling import estimate_by_bridge_sampling
from pymc_compat.numerics.montecarlo.normalizer_folds import NONFINITE_KERNEL
from pymc_compat.numerics.montecarlo.partition_weighted_kernel import (
    estimate_by_partition_weighted_kernel,
)

pytestmark = pytest.mark.parametrize(
    "estimate_log_normalizer", [estimate_by_bridge_sampling, estimate_by_partition_weighted_kernel]
)


def draw_log_gamma_sample(rng):
    return MultivariateSample(np.log(rng.gamma(3, size=(2, 4000))), np.full(4000, 1 / 4000), 4000)


def test_the_log_gamma_normalizer(estimate_log_normalizer, seed_offset):
    rng = np.random.default_rng(seed_offset)
    value, influences, diagnosis = estimate_log_normalizer(
        draw_log_gamma_sample(rng), lambda x: (3 * x - np.exp(x)).sum(axis=1), rng
    )
    assert abs(value - 2 * special.gammaln(3)) < 4 * compute_standard_error(influences) < 0.08
    assert not diagnosis


def test_a_kernel_that_excludes_the_draws_fails(estimate_log_normalizer):
    rng = np.random.default_rng(0)
    value, _, diagnosis = estimate_log_normalizer(
        draw_log_gamma_sample(rng), lambda x: np.full(len(x), -np.inf), rng
    )
    assert np.isnan(value)
    assert diagnosis.has_code(NONFINITE_KERNEL)

import numpy as np
import pytest
from scipy import special, stats

from pymc_compat.numerics.montecarlo.quasi_random import (
    compute_t_scales,
    draw_normal_scores,
    estimate_rare_event_shift,
    tilt_scores,
)


def test_every_batch_of_scores_is_stratified():
    uniforms = special.ndtr(draw_normal_scores(40, 5, 256, np.random.default_rng(0)))
    cells = np.sort((8 * uniforms).astype(int).reshape(40, 5, 32, 8))
    np.testing.assert_array_equal(cells, np.broadcast_to(np.arange(8), cells.shape))


@pytest.mark.parametrize("degrees", [8, 300])
def test_t_scales_are_chi_squared_quantiles(degrees):
    scores = np.linspace(-6, 6, 1001)
    expected = np.sqrt(degrees / stats.chi2.isf(special.ndtr(scores), degrees))
    np.testing.assert_allclose(compute_t_scales(scores, degrees), expected, rtol=2e-6)


def test_tilting_is_unbiased_and_reduces_the_error_of_a_rare_event(seed_offset):
    rng, direction = np.random.default_rng(seed_offset), np.array([0.6, 0, -0.8])
    scores = draw_normal_scores(32, 3, 1024, rng)
    margins = direction @ scores - 2.5
    shifts = estimate_rare_event_shift(scores, np.full((32, 1024), 1 / 1024), margins)
    tilted, log_ratios = tilt_scores(draw_normal_scores(32, 4, 1024, rng), shifts)
    estimates = np.mean(np.exp(-log_ratios) * (direction @ tilted > 2.5), axis=1)
    assert abs(estimates.mean() - stats.norm.sf(2.5)) < 4 * stats.sem(estimates)
    assert estimates.std() < np.mean(margins > 0, axis=1).std() / 5

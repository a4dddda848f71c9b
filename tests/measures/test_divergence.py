import numpy as np
import pytest
from scipy import integrate, special, stats

import pymc_compat as pc
from pymc_compat.errors import InputError
from pymc_compat.numerics.entropy.density_pair import EXTRAPOLATED_DENSITY

N_DRAWS = 4000
# Options, the integrand of the dissertation, and the function from its integral to the divergence.
DEFINITIONS = [
    ({"kind": "kl"}, lambda p, q: p * np.log(p / q), float),
    ({"kind": "hellinger"}, lambda p, q: 2 * (p**0.5 - q**0.5) ** 2, float),
    ({"kind": "jeffreys"}, lambda p, q: (p - q) * np.log(p / q), float),
    (
        {"kind": "chernoff", "alpha": 0.5},
        lambda p, q: p**0.25 * q**0.75,
        lambda i: 16 / 3 * (1 - i),
    ),
    ({"kind": "chernoff", "alpha": 1}, lambda p, q: q * np.log(q / p), float),
    ({"kind": "exponential"}, lambda p, q: p * np.log(p / q) ** 2, float),
    ({"kind": "kagan"}, lambda p, q: (p - q) ** 2 / p / 2, float),
    (
        {"kind": "product", "alpha": 0.2, "beta": 1.4},
        lambda p, q: 2 / (0.8 * -0.4) * (1 - (q / p) ** 0.4) * (1 - (q / p) ** -0.2) * p,
        float,
    ),
    ({"kind": "renyi", "alpha": 1.5}, lambda p, q: p**1.5 / q**0.5, lambda i: 2 * np.log(i)),
    ({"kind": "bregman"}, lambda p, q: (p - q) ** 2, float),
    (
        {"kind": "bregman", "f": lambda x: x**3, "derivative": lambda x: 3 * x**2},
        lambda p, q: p**3 - q**3 - 3 * q**2 * (p - q),
        float,
    ),
    ({"kind": "density_difference"}, lambda p, q: abs(p - q), float),
    ({"kind": "lindley"}, lambda p, q: q * np.log(q) - p * np.log(p), float),
    ({"kind": lambda u: (u - 1) ** 2 / (u + 1)}, lambda p, q: (p - q) ** 2 / (p + q), float),
]
parametrize_kinds = pytest.mark.parametrize(("options", "integrand", "postprocess"), DEFINITIONS)
# KL of the exponential from gamma(0.001, rate 0.001), most of whose mass lies below 1e-250.
VAGUE_GAMMA_KL = special.gammaln(0.001) + 0.001 * np.log(1000) - 0.999 * (1 + np.euler_gamma)
A, B = stats.gamma(6), stats.gamma(7, scale=0.95)


def integrate_with_scipy(integrand):
    return integrate.quad(
        lambda x: integrand(A.pdf(x), B.pdf(x)), 0, 90, points=[5, 20], limit=200
    )[0]


@pytest.fixture
def rng(seed_offset):
    return np.random.default_rng(seed_offset)


@parametrize_kinds
def test_exact_continuous(options, integrand, postprocess):
    result = pc.divergence(A, B, **options)
    assert result.value == pytest.approx(postprocess(integrate_with_scipy(integrand)), rel=1e-6)
    assert (result.mcse, result.diagnosis) == (0, "")


@parametrize_kinds
def test_exact_discrete(options, integrand, postprocess):
    a, b, values = stats.poisson(3), stats.poisson(4), np.arange(60)
    expected = postprocess(integrand(a.pmf(values), b.pmf(values)).sum())
    assert pc.divergence(a, b, **options).value == pytest.approx(expected)


@parametrize_kinds
def test_divergence_from_draws_is_within_four_mcse(options, integrand, postprocess, rng):
    result = pc.divergence(
        A.rvs(size=N_DRAWS, random_state=rng), B.rvs(size=N_DRAWS, random_state=rng), **options
    )
    assert result.value == pytest.approx(
        postprocess(integrate_with_scipy(integrand)), abs=4 * result.mcse
    )
    assert result.mcse < 0.04


@pytest.mark.parametrize(
    "options", [item[0] for item in DEFINITIONS if item[0]["kind"] != "bregman"]
)
def test_joint_normals_that_differ_along_one_axis(options):
    mixing = np.array([[1, 0.5], [-0.5, 2]])
    a = stats.multivariate_normal([0, 0], mixing @ mixing.T)
    b = stats.multivariate_normal(mixing @ [0.5, 0], mixing @ np.diag([1.21, 1]) @ mixing.T)
    result = pc.divergence(a, b, joint=True, **options)
    expected = pc.divergence(stats.norm(), stats.norm(0.5, 1.1), **options).value
    assert result.value == pytest.approx(expected, rel=1e-3 if result.mcse else 1e-8)


@pytest.mark.parametrize(
    ("a", "b", "kind", "expected"),
    [
        (stats.norm(), stats.norm(100, 0.01), "kl", 50004999.5 + np.log(0.01)),
        (stats.norm(), stats.norm(100, 0.01), lambda u: u * np.log(u), 50004999.5 + np.log(0.01)),
        (stats.cauchy(), stats.norm(), "kl", np.inf),
        (stats.t(2), stats.norm(), "kl", np.inf),
        (stats.expon(), stats.invgamma(3), "kl", np.inf),
        (stats.norm(), stats.norm(0, 2), "kagan", np.inf),
        (stats.norm(0, 2), stats.norm(), "renyi", np.inf),
        (stats.uniform(), stats.uniform(0, 2), "kl", np.log(2)),
        (stats.uniform(0, 2), stats.uniform(), "kl", np.inf),
        (stats.uniform(0, 2), stats.uniform(), lambda u: u * np.log(u), np.inf),
        (stats.uniform(), stats.uniform(3), "hellinger", 4),
        (stats.poisson(3), stats.binom(9, 0.3), "kl", np.inf),
        (stats.expon(), stats.gamma(0.001, scale=1000), "kl", VAGUE_GAMMA_KL),
        (stats.t(4), stats.t(4), "jeffreys", 0),
    ],
)
def test_far_tails_and_different_supports(a, b, kind, expected):
    result = pc.divergence(a, b, kind)
    assert result.value == pytest.approx(expected, rel=1e-8)
    assert bool(result.diagnosis) == np.isinf(expected)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (stats.norm(), stats.norm()),
        (stats.norm(1, 0.05), stats.norm(0, 10)),
        (stats.gamma(50, scale=0.01), stats.halfcauchy()),
        (stats.beta(7, 5), stats.uniform()),
        (stats.t(3), stats.cauchy()),
        (stats.poisson(3), stats.poisson(5)),
    ],
)
def test_kl_of_draws_and_of_mixed_inputs(a, b, rng):
    expected = pc.divergence(a, b).value
    first, second = (item.rvs(size=N_DRAWS, random_state=rng) for item in (a, b))
    for pair in ((first, second), (first, b), (a, second)):
        result = pc.divergence(*pair)
        assert result.value == pytest.approx(expected, abs=4 * result.mcse)
        assert result.mcse < 0.06
        assert result.diagnosis == ""


def test_error_is_calibrated(rng):
    expected = pc.divergence(stats.gamma(3), stats.gamma(5), "hellinger").value
    result = [
        pc.divergence(rng.gamma(3, size=N_DRAWS), rng.gamma(5, size=N_DRAWS), "hellinger")
        for _ in range(60)
    ]
    assert (
        0.7
        < np.sqrt(np.mean([((item.value - expected) / item.mcse) ** 2 for item in result]))
        < 1.3
    )


def test_draws_that_barely_overlap_are_flagged(rng):
    result = pc.divergence(rng.normal(size=N_DRAWS), rng.normal(8, 1, N_DRAWS))
    assert result.value == pytest.approx(32, abs=4 * result.mcse)
    assert result.diagnosis.has_code(EXTRAPOLATED_DENSITY)
    assert np.isinf(pc.divergence(rng.uniform(0, 2, N_DRAWS), rng.random(N_DRAWS)).value)


def test_undefined_rows_do_not_affect_other_rows(rng):
    a = {"x": rng.normal(size=N_DRAWS), "c": np.ones(N_DRAWS), "n": rng.poisson(2, N_DRAWS)}
    b = {"x": rng.normal(1, 1, N_DRAWS), "c": np.ones(N_DRAWS), "n": rng.normal(size=N_DRAWS)}
    result = pc.divergence(a, b)
    assert result.value["x"] == pytest.approx(0.5, abs=4 * result.mcse["x"].item())
    assert np.isnan([result.value["c"], result.value["n"]]).all()
    assert "discrete" in result.diagnosis["n"].item()


@pytest.mark.parametrize("with_kernels", [False, True])
def test_joint_draws(with_kernels, rng):
    def simulate_fit(shift):
        def compute_log_kernel(draws):
            return -((draws["u"] - shift) ** 2 + (draws["v"] - draws["u"]) ** 2) / 2 + 9 * shift

        u = rng.normal(shift, 1, N_DRAWS)
        return pc.Fit(
            {"u": u, "v": rng.normal(u)}, log_kernel=compute_log_kernel if with_kernels else None
        )

    result = pc.divergence(simulate_fit(0), simulate_fit(1), joint=True)
    assert result.value == pytest.approx(0.5, abs=4 * result.mcse)
    assert result.mcse < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "wasserstein"}, "kind must be one of"),
        ({"alpha": 2}, "takes no alpha="),
        ({"kind": "product", "beta": np.nan}, "beta must be a finite"),
        ({"kind": "f"}, "needs f="),
        ({"kind": np.square}, r"f\(1\) must be 0"),
        ({"kind": float}, "function of a NumPy array"),
        ({"kind": "bregman", "f": np.exp}, "both f= and derivative="),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        pc.divergence(A, B, **options)

"""PreliZ is not a dependency, so these tests use a stub with the interface of PreliZ 0.28."""

import pytest
from scipy import stats

import pymc_compat as pc


def build_stub(distribution, kind, type_name="Stub", is_frozen=True):
    """In PreliZ, `support` is a tuple, and a discrete distribution has `pdf` and `logpdf`."""
    density = "pmf" if kind == "discrete" else "pdf"
    names = {name: name for name in ("cdf", "sf", "ppf", "isf", "mean", "var")}
    names |= {"pdf": density, "logpdf": f"log{density}"}
    stub = type(type_name, (), {"__module__": "preliz.distributions"})()
    vars(stub).update({name: getattr(distribution, method) for name, method in names.items()})
    vars(stub).update(kind=kind, support=distribution.support(), is_frozen=is_frozen)
    return stub


@pytest.mark.parametrize(
    ("distribution", "kind", "other"),
    [
        (stats.gamma(3), "continuous", stats.norm(2)),
        (stats.poisson(3), "discrete", stats.poisson(5)),
    ],
)
def test_preliz_distribution_gives_the_result_of_its_scipy_form(distribution, kind, other):
    expected = pc.compatibility(distribution, other).value
    assert pc.compatibility(build_stub(distribution, kind), other).value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"is_frozen": False}, "no parameters"), ({"type_name": "Censored"}, "point masses")],
)
def test_unsupported_preliz_distribution_is_rejected(options, cause):
    with pytest.raises(pc.InputError, match=cause):
        pc.compatibility(build_stub(stats.norm(), "continuous", **options), stats.norm())
    draws = stats.norm().rvs(4000, random_state=0)
    for corrected in (build_stub(stats.norm(), "continuous"), draws):
        assert pc.compatibility(corrected, stats.norm()).value > 99

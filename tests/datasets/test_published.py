import pytest

import pymc_compat as pc


def test_six_cities_has_the_published_totals():
    counts = pc.datasets.six_cities()
    assert counts["count"].sum() == 2394
    assert counts.dropna(subset="smoke_any")["count"].sum() == 2315
    assert counts.query("city.isna() and smoke_any.notna()")["count"].sum() == 759


def test_unknown_dose_study_is_named():
    with pytest.raises(pc.InputError, match="'epa'"):
        pc.datasets.benchmark_dose("epa")

import pytest
from scipy import stats

from case_studies.output import KEYS
from case_studies.runner import run_study


def test_weekly_visits_lose_information_and_negative_gain_is_not_conflict(tmp_path):
    cells = (
        run_study("applications", tmp_path).comparison().set_index(KEYS).sort_index()["computed"]
    )
    censoring = cells["section4.5 censoring"].unstack()
    assert censoring.loc["weekly to exact", "M_10 sigma"] < 98
    assert censoring.loc["daily to exact", "M_10 sigma"] > 99.5
    prior = cells["section4.5 prior"].unstack()
    for name, sd in [("vague, centred at 0", 10), ("conflicting", 0.3)]:
        assert prior.loc[name, "I_10"] < -99
        expected = 2 * stats.norm.sf(2, scale=(sd**2 + 0.1**2) ** 0.5)
        assert prior.loc[name, "conflict_p"] == pytest.approx(expected, rel=1e-3)

import pytest

from case_studies.runner import run_study


def test_the_prior_and_the_analysis_agree_with_rbest(tmp_path):
    output = run_study("trial_design", tmp_path)
    values = output.comparison().set_index("column")["computed"]
    # The published size has a Monte Carlo error of about 2.
    assert values["ESS"] == pytest.approx(25, abs=4)
    assert values["probability"] == pytest.approx(0.99146, abs=0.003)
    assert 20 < values["sample size"] <= 30
    assert "P(treated &gt; control)" in (output.directory / "report.html").read_text("utf-8")

import pandas as pd

import pymc_compat as pc


def test_the_report_states_a_mixture_prior_and_the_covariate_balance(tmp_path):
    data = pd.DataFrame({"study": [*"NNNNEEEEEE"], "<b>": [1, 1, 1, 0, 1, 1, 0, 0, 0, 0]})
    results = [
        pc.MixturePrior("beta", [(1, 5, 15)]),
        pc.MixturePrior("normal", [(1, 120, 2)]),
        pc.estimate_propensity_weights(data, "<b>", study="study", current="N"),
    ]
    page = pc.report(results, tmp_path / "out.html").read_text(encoding="utf-8")
    assert page.count("effective sample size (ELIR)") == 1
    assert "(ELIR) is 20.0." in page
    assert "weighted to 4 current rows: total weight 4.0, effective size 3.4" in page
    assert "&lt;b&gt;" in page

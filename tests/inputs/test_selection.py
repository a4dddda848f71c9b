"""``var_names`` and ``filter_vars`` follow ArviZ's rules over the variables of all inputs."""

import numpy as np
import pytest

import pymc_compat as pc
from pymc_compat.inputs.matching import Selection, match_inputs

FIT = dict.fromkeys(["mu", "tau", "mu_raw"], np.arange(10.0))


@pytest.mark.parametrize(
    ("var_names", "filter_vars", "expected"),
    [
        (None, None, ["mu", "tau", "mu_raw"]),
        (("tau", "mu", "tau"), None, ["tau", "mu"]),
        ("~mu", None, ["tau", "mu_raw"]),
        (["mu", "raw"], "like", ["mu", "mu_raw"]),
        ("~mu", "like", ["tau"]),
        ("u$", "regex", ["mu", "tau"]),
    ],
)
def test_selected_variables(var_names, filter_vars, expected):
    inputs = {"a": FIT, "b": FIT | {"mu_extra": FIT["mu"]}}
    assert match_inputs(inputs, Selection(var_names, filter_vars)).labels == expected


@pytest.mark.parametrize(
    ("var_names", "filter_vars", "message"),
    [
        ("mu[0]", None, r"matches no variable.*mu_raw\.$"),
        ("(", "regex", "Cannot select"),
        (None, "glob", "filter_vars"),
        ("absent", "like", "No parameter to compare"),
        ([], None, "No parameter to compare"),
    ],
)
def test_invalid_selection_is_rejected(var_names, filter_vars, message):
    with pytest.raises(pc.MatchError, match=message):
        match_inputs({"a": FIT}, Selection(var_names, filter_vars))

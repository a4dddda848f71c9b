"""Every exact value in test_information.csv."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import pymc_compat as pc

with Path(__file__).with_name("test_information.csv").open(encoding="utf-8") as file:
    ROWS = list(csv.DictReader(file))


def find_best_value(h, build_design, row):
    grid = np.round(np.linspace(-1, 1, 21), 1)
    best = pc.design.optimize(
        h, build_design(grid), 5, row["evidence"], repeats="repeats" in row["note"]
    )
    optima = json.loads(row["note"].split("all optima ")[1].split(";")[0])
    assert best.method == "exhaustive"
    assert grid[best.ties].tolist() == optima
    return best.value


def compute_quantity(row):
    inputs, evidence = json.loads(row["inputs"]), row["evidence"]
    if row["quantity"] == "conversion_number":
        return pc.design.evidence_function(evidence, inputs["pi0"]).conversion_number

    def build_design(times):
        return np.vander(times, len(inputs["theta0"]), increasing=True)

    cov = inputs["sigma"] ** 2 * np.array(inputs["R"])
    h = pc.design.LinearHypotheses(
        inputs["theta0"], inputs["eta"], cov, sigma=inputs["sigma"], pi0=inputs["pi0"]
    )
    M1 = build_design(inputs["t1"])
    h1, M2 = (
        (h.update(M1, inputs["x1"]), build_design(inputs["t2"])) if "x1" in inputs else (None, None)
    )
    return {
        "expected": lambda: h.expected_information(M1, evidence),
        "expected_dual": lambda: h.expected_information(M1, evidence, dual=True),
        "phi_TK": lambda: h.tk_criterion(M1),
        "phi_D": lambda: h.d_criterion(M1),
        "lindley": lambda: h.lindley_information(M1),
        "bayes_factor": lambda: np.exp(h1.log_bf01),
        "observed": lambda: h1.observed_information(evidence),
        "conditional": lambda: h1.expected_information(M2, evidence),
        "conditional_dual": lambda: h1.expected_information(M2, evidence, dual=True),
        "fraction_observed": lambda: h1.fraction_observed(M2, evidence),
        "best_design": lambda: find_best_value(h1, build_design, row),
    }[row["quantity"]]()


@pytest.mark.parametrize("row", ROWS, ids=lambda r: f"{r['case']}-{r['quantity']}-{r['evidence']}")
def test_exact_value(row):
    assert compute_quantity(row) == pytest.approx(float(row["value"]), rel=1e-10)

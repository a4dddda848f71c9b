"""Run every Python block of the README and the manual, and check the output that they show.

The blocks of a page share one namespace. A `text` block is the expected output of the Python block
before it, and a comment that starts with a literal is the expected value of its expression.
"""

import ast
import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pymc_compat as pc

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\s*^```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
PAGES = [
    path.relative_to(ROOT).as_posix()
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if "_build" not in path.parts and BLOCK.search(path.read_text(encoding="utf-8"))
]
ESTIMATE = re.compile(r"(?<![\w.])<?(-?\d+\.\d+|-?\d+(?= ±))(?: ± ?(\d+\.?\d*))?")
SCALAR = r"(?:True|False|-?\d+(?:\.\d+)?)"
COMMENT_VALUE = re.compile(rf"#\s*\(?({SCALAR}(?:, {SCALAR})*)\)?(?:[,:;] [a-zA-Z].*)?$")
# Two independent estimates with equal errors differ by 4 standard errors of their difference.
MAX_MCSE_MULTIPLE = 4 * math.sqrt(2)
# For the few printed values that have no MCSE. They are smooth functions of posterior SDs, whose
# relative error is about 2% in 1,000 effective draws.
RELATIVE_TOLERANCE = 0.04


def compute_rounding_error(number):
    return 0.5 * 10.0 ** -len(number.partition(".")[2])


def list_estimates(result):
    """Return the (value, MCSE) pairs of a printed result."""
    match result:
        case pc.PowerSweep():
            return list_estimates(result.summary()) + list_estimates(result.compatibility)
        case pc.OperatingCharacteristics():
            return list_estimates(result.summary())
        case pc.StudyComparison():
            return list_estimates(result.overall) + list_estimates(result.by_study)
        case pd.DataFrame():
            names = [name for name in result if f"mcse_{name}" in result]
            return [pair for name in names for pair in result[[name, f"mcse_{name}"]].to_numpy()]
    return []


def assert_output_matches(actual, expected, estimates):
    """Require equal words, and numbers that are equal within Monte Carlo error."""
    message = f"The manual shows\n{expected}\nbut the output is\n{actual}"
    assert ESTIMATE.sub("#", actual).split() == ESTIMATE.sub("#", expected).split(), message
    pairs = zip(ESTIMATE.findall(actual), ESTIMATE.findall(expected), strict=True)
    for (value, error), (expected_value, expected_error) in pairs:
        rounding = 2 * compute_rounding_error(value)
        errors = [mcse for estimate, mcse in estimates if abs(estimate - float(value)) <= rounding]
        if error:
            errors = [max(float(error), float(expected_error))]
        tolerance = MAX_MCSE_MULTIPLE * max(errors) if errors else RELATIVE_TOLERANCE * float(value)
        assert abs(float(value) - float(expected_value)) <= abs(tolerance) + rounding, message


def assert_value_matches(result, literals, source):
    """Compare an expression's value with the literals of its comment."""
    mcse = result.mcse if isinstance(result, pc.Estimate) else 0
    values = np.ravel(result.value if isinstance(result, pc.Estimate) else result)
    for value, literal in zip(values, literals.split(", "), strict=True):
        tolerance = 4 * mcse + (compute_rounding_error(literal) if "." in literal else 0)
        assert abs(float(value) - ast.literal_eval(literal)) <= tolerance, f"{source} is {result}"


def run_block(code, expected_output, namespace):
    printed = []
    namespace["print"] = lambda *results: printed.extend(results)
    for statement in ast.parse(code).body:
        line = code.splitlines()[statement.end_lineno - 1]
        if isinstance(statement, ast.Expr) and (comment := COMMENT_VALUE.search(line)):
            assert_value_matches(eval(ast.unparse(statement), namespace), comment[1], line)
        else:
            exec(ast.unparse(statement), namespace)
    output = "\n".join(map(str, printed))
    if expected_output:
        estimates = [pair for result in printed for pair in list_estimates(result)]
        assert_output_matches(output, expected_output, estimates)


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """Change to a directory with simulated draws under the file names that the manual uses."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name in ("first", "second"):
        draws = xr.Dataset({"mu": (("chain", "draw"), rng.normal(size=(4, 500)))})
        fit = xr.DataTree.from_dict({"posterior": draws})
        fit.to_netcdf(f"{name}.nc", engine="h5netcdf")
        fit.to_zarr(f"{name}.zarr", zarr_format=2)
    Path("second").mkdir()
    for run in (1, 2):
        pd.DataFrame({"mu": rng.normal(size=500)}).to_csv(f"second/output-{run}.csv", index=False)
        length = rng.normal(5, 1, 1000)
        trace = {"Gen": 100 * np.arange(1000), "LnL": -((length - 5) ** 2) / 2, "LnPr": -1.0}
        table = pd.DataFrame(trace | {"TL": length}).to_csv(sep="\t", index=False)
        Path(f"primates.run{run}.p").write_text(f"[ID: 1234567890]\n{table}")


@pytest.mark.usefixtures("example_directory")
@pytest.mark.parametrize("page", PAGES)
def test_page_runs_and_shows_its_output(page, request):
    text = (ROOT / page).read_text(encoding="utf-8")
    if "pc.datasets.melanoma(" in text:
        request.getfixturevalue("outside_data")
    namespace = {"__name__": "__main__"}
    for code, expected_output in BLOCK.findall(text):
        run_block(code, expected_output, namespace)


@pytest.mark.parametrize("actual", ["M 52.0 ±0.3 0.162", "M 50.1 ±0.3 0.262", "I 50.1 ±0.3 0.162"])
def test_a_different_output_is_detected(actual):
    assert_output_matches("M 50.9 ±0.2 0.170", "M 50.0 ±0.3 0.162", [(0.17, 0.005)])
    with pytest.raises(AssertionError, match="The manual shows"):
        assert_output_matches(actual, "M 50.0 ±0.3 0.162", [])

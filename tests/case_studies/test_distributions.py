import pytest

from case_studies.output import KEYS, load_published_values
from case_studies.runner import run_study

TABLES = ["3.1", "remark3.3.4", "remark3.3.5", "example3.6.1", "example3.6.2"]


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return run_study("distributions", tmp_path_factory.mktemp("results"))


def test_every_value_is_exact(output):
    exact = load_published_values().loc[TABLES, "exact"].astype(float)
    computed = output.comparison().set_index(KEYS)["computed"]
    assert computed.to_dict() == pytest.approx(exact.to_dict(), abs=1e-6, rel=0)


def test_every_figure_is_written(output):
    names = {path.stem.removeprefix("figure_3_") for path in output.directory.glob("*.png")}
    assert names == {"1", "2", "3", "4a", "4b", "5a", "5b"}

"""Settings that the tests and the doctests share."""

import os
from collections.abc import Generator, Iterator
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import Phase, settings

matplotlib.use("agg")
# Shrinking is off, because it repeats a failing statistical test for minutes.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add ``--seed-offset``."""
    parser.addoption(
        "--seed-offset",
        type=int,
        default=0,
        help="Run only the statistical tests, with this number added to their seeds.",
    )


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """With a seed offset, deselect the tests whose result does not depend on it."""
    if config.getoption("--seed-offset"):
        items[:] = [item for item in items if "seed_offset" in getattr(item, "fixturenames", ())]


@pytest.fixture(scope="session")
def seed_offset(pytestconfig: pytest.Config) -> int:
    """Return the number that statistical tests add to their seeds."""
    return pytestconfig.getoption("--seed-offset")


@pytest.fixture(scope="session")
def outside_data() -> Path:
    """Return the directory of third-party data, which the project does not redistribute."""
    if "PYMC_COMPAT_DATA" not in os.environ:
        pytest.skip("PYMC_COMPAT_DATA is not set")
    return Path(os.environ["PYMC_COMPAT_DATA"])


@pytest.fixture(autouse=True)
def _close_figures() -> Iterator[None]:
    yield
    plt.close("all")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Turn a skip into a failure if PYMC_COMPAT_NO_SKIPS is set, as it is in CI."""
    report = yield
    if report.skipped and os.environ.get("PYMC_COMPAT_NO_SKIPS"):
        report.outcome = "failed"
    return report

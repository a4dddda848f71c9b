"""Checks, run in the environment that `uv run` has made: ``python3 -m uv run nox``."""

import random
import sys
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"

ROOT = Path(__file__).parent.resolve()
SCRIPTS = "Scripts" if sys.platform == "win32" else "bin"
PARALLEL = ("-n", "2", "--dist", "loadfile")


@nox.session(name="lint")
def run_ruff(session: nox.Session) -> None:
    """Run Ruff on all code."""
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session(name="types")
def run_mypy(session: nox.Session) -> None:
    """Run strict mypy on the source."""
    session.run("mypy")


@nox.session(name="docs")
def build_docs(session: nox.Session) -> None:
    """Build the manual, with warnings as errors."""
    session.run("sphinx-build", "-W", "-q", "docs", "docs/_build")


@nox.session(name="tests")
def run_tests(session: nox.Session) -> None:
    """Run the tests and doctests, with warnings as errors."""
    session.run("pytest", "-q", *PARALLEL, *session.posargs)


@nox.session(name="seeds", default=False)
def rerun_statistical_tests(session: nox.Session) -> None:
    """Rerun the statistical tests with each seed offset after ``--``; by default three."""
    for offset in session.posargs or ("1000", "2000", "3000"):
        session.run("pytest", "-q", *PARALLEL, "--seed-offset", offset)


@nox.session(name="install", default=False)
@nox.parametrize(
    ("source", "installer"),
    [("wheel", "uv"), ("git", "pip"), ("git", "uv")],
    ids=["wheel", "git-pip", "git-uv"],
)
def check_installation(session: nox.Session, source: str, installer: str) -> None:
    """Install the wheel, or the last commit from a git URL, away from the checkout, and use it."""
    with tempfile.TemporaryDirectory() as name, session.chdir(name):
        directory = Path(name)
        requirement = f"git+{ROOT.as_uri()}"
        if source == "wheel":
            session.run("uv", "build", "-q", "--wheel", "--out-dir", directory, ROOT)
            requirement = str(next(directory.glob("*.whl")))
        session.run(sys.executable, "-m", "venv", "env")
        python = directory / "env" / SCRIPTS / "python"
        if installer == "pip":
            session.run(python, "-m", "pip", "install", "-q", requirement)
        else:
            session.run("uv", "pip", "install", "-q", "--python", python, requirement)

        normal = random.Random(0).gauss
        for file, mean in (("a.csv", 0), ("b.csv", 1)):
            Path(file).write_text("mu\n" + "".join(f"{normal(mean, 1)}\n" for _ in range(2000)))
        command = python.with_name("pymc-compat")
        session.run(command, "compare", "a.csv", "b.csv", "--report", "compare.html")
        session.run(command, "demo")


@nox.session(name="figures", default=False)
def build_figures(session: nox.Session) -> None:
    """Save the figures of the manual's pages again."""
    session.run("python", "docs/build_figures.py")


@nox.session(name="benchmarks", default=False)
def run_benchmarks(session: nox.Session) -> None:
    """Print the benchmarks as Markdown: all of them, or those named after ``--``."""
    files = sorted((ROOT / "benchmarks").glob("*.py"))
    runnable = [file.stem for file in files if '"__main__"' in file.read_text(encoding="utf-8")]
    for name in session.posargs or runnable:
        session.run("python", "-m", f"benchmarks.{name}", stderr=None)

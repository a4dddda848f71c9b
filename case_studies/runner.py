"""Run one case study. Worker processes import this module, as they cannot `__main__`."""

import importlib
import io
from contextlib import redirect_stdout
from pathlib import Path

import matplotlib

from case_studies.output import Output


def run_study(name: str, output_directory: Path) -> Output:
    """Run one study, writing its figures and comparison.csv to `output_directory`/`name`."""
    matplotlib.use("agg")
    output = Output(output_directory / name)
    output.directory.mkdir(parents=True, exist_ok=True)
    importlib.import_module(f"case_studies.{name}").run(output)
    output.comparison().to_csv(output.directory / "comparison.csv", index=False, na_rep="nan")
    return output


def capture_study(name: str, output_directory: Path) -> str:
    """Run one study, and return what it prints."""
    with redirect_stdout(io.StringIO()) as text:
        print(f"\nWrote {run_study(name, output_directory).directory}")
    return text.getvalue()

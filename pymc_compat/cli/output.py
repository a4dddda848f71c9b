"""Results for standard output, and notes and errors for standard error."""

import re
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

import pymc_compat as pc
from pymc_compat.cli.options import OutputFormat
from pymc_compat.errors import CompatError


@contextmanager
def handle_errors() -> Iterator[None]:
    """Print an error as one line, and warnings as notes. Exit with 2 for bad input, else 1."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_note(f"Warning: {message}")
        try:
            yield
        except (CompatError, MemoryError, OSError) as error:
            if isinstance(error, BrokenPipeError):
                raise
            print_note(f"Error: {' '.join(str(error).split()) or 'out of memory'}")
            raise typer.Exit(2) from None
        except Exception as error:
            print_note(f"Error: unexpected {type(error).__name__}: {' '.join(str(error).split())}")
            raise typer.Exit(1) from None


def print_note(text: str) -> None:
    """Write to standard error, spelling the library's arguments as the command's options."""
    text = re.sub(r"rename=\{'(.*?)': '(.*?)'(?:, \.\.\.)?\}", r"--rename '\1=\2'", text)
    text = text.replace("read_draws(..., burn_in=) or ", "")
    text = text.replace("rest= or model=", "rest=")
    text = text.replace("same_data=True", "--same-data").replace("pass other=", "pass B")
    text = re.sub(
        r"(?<=^Error: )(weight|rest)s? must be a dict with exactly the keys",
        r"Give --\1 once for each of the studies",
        text,
    )
    text = re.sub(
        r"(?<=^Error: )(n_cells|round_to|burn_in|alpha)(?= must)",
        lambda match: f"--{match[1].replace('_', '-')}",
        text,
    )
    arguments = "pooled|rest|rename|var_names|filter_vars|group|coords|sample_dims|burn_in"
    text = re.sub(
        rf"\b({arguments})=(?=([\s.,;]|$)?)",
        lambda match: f"--{match[1].replace('_', '-')}{' ' * (match[2] is None)}",
        text,
    )
    typer.echo(text, err=True)


def write_report(result: Any, path: Path | None, **options: Any) -> None:
    """Write the page if one was asked for, with the command that repeats it."""
    if path is not None:
        command = shlex.join(["pymc-compat", *sys.argv[1:]])
        report_path = pc.report(result, path, settings={"command": command}, **options)
        typer.echo(f"Wrote {report_path}", err=True)


def print_results(
    output: OutputFormat, render_text: Callable[[], str], settings: Mapping[str, Any], **tables: Any
) -> None:
    """Write results as UTF-8. CSV output has only the first of `tables`."""
    import pandas as pd

    from pymc_compat.reports import exports

    if output == OutputFormat.CSV:
        content = exports.to_csv(next(iter(tables.values())))
    elif output == OutputFormat.JSON:
        content = exports.to_json(settings, **tables)
    else:
        with pd.option_context("display.max_rows", None):
            content = render_text() + "\n"
    typer.echo(content.encode(errors="replace"), nl=False)

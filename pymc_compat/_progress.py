"""The progress bar."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as rich
from rich.console import Console

LOG_INTERVAL_SECONDS = 30


class Progress:
    """A count of finished jobs, out of a total that can increase."""

    def __init__(self, display: rich.Progress, description: str) -> None:
        self._display = display
        self._task = display.add_task(description, total=None)
        self._total, self._last_line = 0, time.monotonic()

    def add_to_total(self, n_jobs: int) -> None:
        """Add jobs to the total."""
        self._total += n_jobs
        self._display.update(self._task, total=self._total)

    def advance(self, n_jobs: int = 1) -> None:
        """Count jobs as finished."""
        self._display.advance(self._task, n_jobs)
        console, now = self._display.console, time.monotonic()
        # A log file cannot redraw the bar, so it gets one line per LOG_INTERVAL_SECONDS.
        is_log = not (console.is_terminal or console.is_jupyter)
        if is_log and now - self._last_line >= LOG_INTERVAL_SECONDS:
            console.print(self._display.get_renderable())
            self._last_line = now


@contextmanager
def show_progress(description: str, show: bool = True) -> Iterator[Progress]:
    """Show a bar on standard error while the block runs."""
    with rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TimeElapsedColumn(),
        console=Console(stderr=True, quiet=not show),
        disable=not show,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as display:
        yield Progress(display, description)

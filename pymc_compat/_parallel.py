"""Run independent jobs in this process or on any `concurrent.futures` executor."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from functools import partial

from threadpoolctl import threadpool_limits

from pymc_compat._progress import Progress
from pymc_compat.errors import InputError


def iterate_completed_jobs[Job, Result](
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Iterator[tuple[int, Result]]:
    """Yield each job's index and result as it finishes.

    `function` and the jobs must pickle, and each job must carry its own seed. If one fails, or
    the caller stops early, those not yet started are cancelled. The executor is left running.
    """
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}. "
            "For a dask Client, pass client.get_executor()."
        )
    if progress is not None:
        progress.add_to_total(len(jobs))
    run = partial(_run_single_threaded, function)
    finished = (
        enumerate(map(run, jobs))
        if executor is None
        else _iterate_executor_results(run, jobs, executor)
    )
    # The limit is process-wide: without this scope, one thread's exit would restore it for all.
    with threadpool_limits(1, "blas"):
        for index, result in finished:
            if progress is not None:
                progress.advance()
            yield index, result


def run_jobs[Job, Result](
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> list[Result]:
    """Return the results in the order of the jobs.

    >>> run_jobs(abs, [-2, 1])
    [2, 1]
    """
    results = dict(iterate_completed_jobs(function, jobs, executor, progress))
    return [results[index] for index in range(len(jobs))]


def _run_single_threaded[Job, Result](function: Callable[[Job], Result], job: Job) -> Result:
    """Run `job` on one BLAS thread, because BLAS rounding depends on the thread count."""
    with threadpool_limits(1, "blas"):
        return function(job)


def _iterate_executor_results[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], executor: Executor
) -> Iterator[tuple[int, Result]]:
    pending = {executor.submit(function, job): index for index, job in enumerate(jobs)}
    try:
        for future in as_completed(pending):
            yield pending.pop(future), future.result()
    finally:
        for future in pending:
            future.cancel()

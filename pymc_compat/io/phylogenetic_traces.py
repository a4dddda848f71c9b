"""Parse the parameter traces of MrBayes, BEAST and RevBayes."""

import re

import pandas as pd

from pymc_compat.errors import InputError
from pymc_compat.io.chains import split_chains
from pymc_compat.io.columns import describe_statistic_columns, find_statistic_columns
from pymc_compat.io.sampler_output import SamplerOutput
from pymc_compat.io.tables import Table

# Each program has its own name for the column that counts iterations. Names are in lower case.
_PROGRAM_BY_COUNTER = {
    "gen": "MrBayes",
    "state": "BEAST",
    "sample": "BEAST",
    "iteration": "RevBayes",
}
_LIKELIHOOD_NAMES = ("lnl", "lnlike", "likelihood")
_PRIOR_NAMES = ("lnpr", "lnprior", "prior")
_POSTERIOR_NAMES = ("posterior", "joint")
# BEAST also logs each factor of its posterior. Case matters: birthDeath.rate is a parameter.
_BEAST_FACTOR = re.compile(
    r".*[lL]ikelihood.*|.*Prior(\..*)?|(logP|ESS)\(.*|(.*\.)?(branchRates|coalescent|speciation)"
    r"|skyline|skygrid|skyride|speciescoalescent"
    r"|((Calibrated)?Yule|BirthDeath|FBD|Coalescent[A-Z]\w+|(Extended)?BayesianSkyline)(Model)?"
    r"(\..*)?"
)
# A file repeats another if more than this fraction of its rows occurs there (heuristic).
_MAX_REPEATED_FRACTION = 0.5
# Independent runs of a discrete model share rows, so the test needs mostly distinct rows.
_MIN_DISTINCT_FRACTION = 0.9


def parse_trace(table: Table) -> SamplerOutput | None:
    """Return the chains of a trace with their burn-in, or None if the table is not a trace."""
    columns = {name.lower(): name for name in table.frame.columns}
    has_log_density = bool(columns.keys() & {*_LIKELIHOOD_NAMES, *_POSTERIOR_NAMES})
    for counter, program in _PROGRAM_BY_COUNTER.items():
        has_counter = counter in columns and table.frame[columns[counter]].nunique() > 1
        if (
            has_counter
            and (has_log_density or program in table.preamble)
            and "chain" not in columns
        ):
            return _extract_chains(table, program, columns[counter])
    return None


def reject_repeated_draws(output: SamplerOutput, previous_outputs: list[SamplerOutput]) -> None:
    """Reject draws that were already read: RevBayes and LogCombiner also save a combined log."""
    if not previous_outputs:
        return
    rows = pd.concat(output.chains)
    previous_rows = pd.concat(
        [chain[rows.columns] for previous in previous_outputs for chain in previous.chains]
    )
    is_repeated = pd.util.hash_pandas_object(rows, index=False).isin(
        pd.util.hash_pandas_object(previous_rows, index=False)
    )
    if is_repeated.mean() > _MAX_REPEATED_FRACTION and len(
        rows.drop_duplicates()
    ) > _MIN_DISTINCT_FRACTION * len(rows):
        raise InputError(
            "it repeats the draws of another of the files; give the separate runs or the "
            "combined log, not both"
        )


def _extract_chains(table: Table, program: str, counter_column: str) -> SamplerOutput:
    """Split a trace into chains, and add ``log_kernel`` if its terms were logged."""
    table.reject_truncated_line()
    frame = table.frame
    if program != "RevBayes":
        # A resumed run logs the states since its last checkpoint a second time.
        steps = frame[counter_column]
        run_ids = (steps.eq(steps.iloc[0]) & steps.ne(steps.shift())).cumsum()
        frame = frame[~pd.concat([run_ids, steps], axis=1).duplicated(keep="last")]
    chains, notes = split_chains(frame, draw_names=[counter_column.lower()])
    names = list(chains[0].columns)
    likelihood, prior, posterior = (
        [name for name in names if name.lower() in candidates][:1]
        for candidates in (_LIKELIHOOD_NAMES, _PRIOR_NAMES, _POSTERIOR_NAMES)
    )
    if kernel_terms := posterior or (likelihood + prior if likelihood and prior else []):
        chains = [
            chain.assign(log_kernel=chain[kernel_terms].sum(axis=1, skipna=False))
            for chain in chains
        ]
    factors = [name for name in names if program == "BEAST" and _BEAST_FACTOR.fullmatch(name)]
    log_densities = [*likelihood, *prior, *posterior]
    statistics = [
        name for name in factors + find_statistic_columns(frame) if name not in log_densities
    ]
    notes += describe_statistic_columns(statistics)
    return SamplerOutput("trace", chains, notes, log_densities + statistics)

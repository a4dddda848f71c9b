"""Section 4.4: missing covariates in a cure-rate model, on the real E1690 and a simulated trial."""

from functools import partial

import numpy as np
import pandas as pd

import pymc_compat as pc
from case_studies.missing_data import compare_cases
from case_studies.output import Output, load_published_values
from case_studies.simulated_melanoma import COEFFICIENTS, COVARIATES, simulate_trial

PUBLIC_COVARIATES = COVARIATES[:4]
COLUMNS = {term: f"beta{number}" for number, term in enumerate(COEFFICIENTS)}
SWEEP_COLUMNS = ["mean", "sd", "gain", "mcse_gain", "precision_ratio", "diagnosis"]

cure_rate = partial(pc.models.cure_rate, time="failtime", event="relapse")


def run(output: Output) -> None:
    """Run the real part if its file is available, and then the simulated part."""
    run_real(output)
    run_simulated(output)


def run_real(output: Output) -> None:
    """Compute Tables 4.5 to 4.7 and Figure 4.4 for E1690, and borrow from E1684."""
    title = "Part 1. The real E1690 trial, with its four public covariates"
    try:
        e1690, e1684 = (
            pc.datasets.melanoma(name).assign(log_breslow=lambda trial: np.log(trial["breslow"]))
            for name in ("E1690", "E1684")
        )
    except pc.InputError as error:
        output.show(f"{title}: not run", error)
        return
    output.show("Table 4.5, real E1690", format_margins(e1690))
    compare_cases(
        output,
        partial(cure_rate, e1690, covariates=PUBLIC_COVARIATES),
        tables=("4.6", "4.7"),
        columns=dict(list(COLUMNS.items())[:5]),
        note="real E1690 without tumour size and type, so only 10 rows are incomplete, not 122",
        figure="figure_4_4",
        title=title,
    )
    for table, row, column in load_published_values().loc[["4.6", "4.7"]].index:
        if column in ("beta5", "beta6"):
            output.record(table, row, column, np.nan, np.nan, "this covariate is not public")

    sweep = pc.power_sweep(
        cure_rate(e1690, e1684, covariates=PUBLIC_COVARIATES),
        "historical",
        var_names=["beta"],
        chains=2,
        random_seed=3,
        progressbar=False,
    )
    interferon = sweep.summary().loc["beta[ifn]"].iloc[::25][SWEEP_COLUMNS]
    output.show(
        "The interferon effect as E1690 borrows from E1684", interferon.round(3).to_string()
    )
    output.save("borrowing", pc.plot_sweep(sweep))


def run_simulated(output: Output) -> None:
    """Fit the six-covariate model to a simulated trial."""
    trial = simulate_trial()
    output.show("Table 4.5, simulated trial", format_margins(trial))
    compare_cases(
        output,
        partial(cure_rate, trial, covariates=COVARIATES),
        tables=("4.6 simulated", "4.7 simulated"),
        columns=COLUMNS,
        note="simulated trial",
        figure="figure_4_4_simulated",
        title="Part 2. A simulated trial, with all six covariates",
    )
    output.show("The simulated trial's true coefficients", pd.Series(COEFFICIENTS).to_string())


def format_margins(trial: pd.DataFrame) -> str:
    """Tabulate a trial's margins beside those of Table 4.5."""
    rows = {
        "patients": (len(trial), 427),
        "relapsed": (trial["relapse"].sum(), 241),
        "on interferon": (trial["ifn"].sum(), 215),
        "female": (trial["female"].sum(), 159),
        "mean age": (trial["age"].mean(), 47.9),
        "SD of age": (trial["age"].std(), 13.2),
    }
    for name, printed in [("log_breslow", 10), ("log_size", 80), ("primary_type", 47)]:
        rows[f"missing {name}"] = (trial[name].isna().sum() if name in trial else np.nan, printed)
    table = pd.DataFrame(rows, index=["computed", "printed"]).T
    return str(table.to_string(float_format="{:.3g}".format, na_rep="not public"))

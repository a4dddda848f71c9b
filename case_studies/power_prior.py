"""Section 4.2: what the NTP study gains from the Kociba study, at each weight."""

import arviz as az

import pymc_compat as pc
from case_studies.output import Output

# Each column of Table 4.1 comes from a model of its own, named here by what it shares.
SHARED = {"joint": ["beta0", "beta1"], "beta0": ["beta0"], "beta1": ["beta1"]}
PRINTED_WEIGHTS = [tenths / 10 for tenths in range(10, 0, -1)]
LABELLER = az.labels.MapLabeller({"beta0": r"intercept $\beta_0$", "beta1": r"slope $\beta_1$"})


def run(output: Output) -> None:
    """Sweep the three models; reproduce Table 4.1 and Figures 4.1 and 4.2."""
    ntp, kociba = (pc.datasets.benchmark_dose(name) for name in ("ntp", "kociba"))
    for seed, (target, shared) in enumerate(SHARED.items()):
        sweep = pc.power_sweep(
            pc.models.benchmark_dose(ntp, kociba, shared=shared, prior_sd=100),
            "historical",
            var_names=shared,
            joint=target == "joint",
            n_cells=2,
            n_current=ntp["trials"].sum(),
            draws=5000,
            random_seed=seed,
            progressbar=False,
        )
        record_column(output, sweep, target)
        output.show(f"Sharing {' and '.join(shared)}", f"{sweep}\n\n{sweep.max_gain(target)}")
        plot = pc.plot_sweep(sweep, var_names=[target, *shared], labeller=LABELLER, col_wrap=2)
        output.save(f"figure_4_2_{target}", plot)
        if target != "joint":
            fits = {"NTP": sweep.posterior(0), "NTP and Kociba": sweep.posterior(1)}
            plot = pc.plot_densities(fits, var_names=target, labeller=LABELLER)
            output.save(f"figure_4_1_{target}", plot)

    output.show_recorded("4.1", "Table 4.1")
    joint = output.comparison().query("column == 'joint'").set_index("row")
    output.show(
        "The joint column as printed is too negative; exact is by quadrature",
        joint[["published", "exact", "computed", "mcse"]]
        .astype(float)
        .to_string(float_format="{:.2f}".format, index_names=False),
    )


def record_column(output: Output, sweep: pc.PowerSweep, target: str) -> None:
    """Record the estimates, and the gain with 2, 4 and 6 cells, at the printed weights."""
    tables = {n_cells: sweep.summary(n_cells=n_cells) for n_cells in (2, 4, 6)}
    for a0 in PRINTED_WEIGHTS:
        for stat in ("mean", "sd"):
            for name in SHARED[target]:
                row = tables[2].loc[name, a0]
                column = name if name == target else f"joint.{name}"
                output.record(
                    "4.1", f"a0={a0:g},stat={stat}", column, row[stat], row[f"mcse_{stat}"]
                )
        for n_cells, table in tables.items():
            gain, mcse, diagnosis = table.loc[(target, a0), ["gain", "mcse_gain", "diagnosis"]]
            output.record("4.1", f"a0={a0:g},stat=I_{n_cells}", target, gain, mcse, diagnosis)

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import pymc_compat as pc


def write_stan_csv(directory, rows, **settings):
    lines = [f"#     {key} = {value} (Default)" for key, value in settings.items()]
    path = directory / "output.csv"
    path.write_text(
        "\n".join(["# stan_version_major = 2", *lines, "lp__,x", *(f"-1,{i}" for i in range(rows))])
        + "\n# \n#  Elapsed Time: 0.1 seconds\n"
    )
    return path


@pytest.mark.parametrize(("flag", "first"), [("1", 5), ("true", 5), ("0", 0), ("false", 0)])
def test_stan_saved_warmup_is_dropped_for_each_flag_value(tmp_path, flag, first):
    path = write_stan_csv(tmp_path, 15, num_samples=10, num_warmup=5, save_warmup=flag)
    assert pc.read_draws(path).posterior["x"].values.tolist() == [list(range(first, 15))]


@pytest.mark.parametrize(
    ("settings", "first"),
    [
        ({"num_samples": 30, "num_warmup": 13, "save_warmup": 1, "thin": 3}, 5),
        ({"num_samples": 15, "num_warmup": 5, "save_warmup": 1, "algorithm": "fixed_param"}, 0),
        ({"iter": 15, "warmup": 5, "save_warmup": 1}, 5),
        ({"method": "variational", "output_samples": 14}, 1),
    ],
    ids=["thinned", "fixed_param", "RStan", "variational"],
)
def test_stan_settings_determine_the_first_draw(tmp_path, settings, first):
    assert pc.read_draws(write_stan_csv(tmp_path, 15, **settings)).posterior["x"][0, 0] == first


def test_stan_truncated_or_optimizer_output_is_rejected(tmp_path):
    with pytest.raises(pc.InputError, match="truncated: 7 of 10 draws"):
        pc.read_draws(write_stan_csv(tmp_path, 12, num_samples=10, num_warmup=5, save_warmup=1))
    with pytest.raises(pc.InputError, match="optimize"):
        pc.read_draws(write_stan_csv(tmp_path, 1, method="optimize"))


def test_real_cmdstan_chains(outside_data):
    directory = outside_data / "draws/cmdstan"
    tree = pc.read_draws(str(directory / "eight_schools_warmup-*.csv"))
    third = pd.read_csv(directory / "eight_schools_warmup-3.csv", comment="#").iloc[500:]
    assert tree.posterior["eta"].shape == (4, 100, 2, 4)
    element = tree.posterior["eta"].sel(chain=2, eta_dim_0=2, eta_dim_1=3)
    np.testing.assert_allclose(element, third["eta.2.3"])
    assert not {"lp__", "energy__", "log_lik"} & set(tree.posterior.data_vars)
    assert pc.read_draws(str(directory / "logistic*")).posterior["beta"].shape == (4, 100, 2)
    assert pc.read_draws(directory / "no_param_hmc_sample.csv").posterior["y_sim"].shape == (
        1,
        100,
        20,
    )


def test_real_mrbayes_runs(outside_data):
    tree = pc.read_draws(str(outside_data / "protosiphon/frt_gtri.run*.p"))
    second = pd.read_csv(outside_data / "protosiphon/frt_gtri.run2.p", sep="\t", skiprows=1)
    assert list(tree.posterior.data_vars) == list(second.columns[3:])
    kernel = (second["LnL"] + second["LnPr"])[1250:]
    np.testing.assert_allclose(tree.sample_stats["log_kernel"][1], kernel)
    assert tree.attrs["notes"] == ["Dropped the first 1,250 draws of each chain as burn-in."]


HEADERS = {
    "MrBayes": "[ID: 123]\nGen\tLnL\tLnPr\trate\n",
    "BEAST 1": "# BEAST\nstate\tjoint\tprior\tlikelihood\trate\ttreeLikelihood\tcoalescent\n",
    "BEAST 2": '#<run id="mcmc">\nSample\tposterior\tlikelihood\tprior\trate\tYuleModel.t:a\t\n',
    "RevBayes": "Iteration\tPosterior\tLikelihood\tPrior\trate\n",
}


def write_trace(path, rate, program="MrBayes"):
    """Write a simulated trace whose posterior is N(0, 1)."""
    names = HEADERS[program].splitlines()[-1].split("\t")
    frame = pd.DataFrame({"step": 100 * np.arange(len(rate))})
    for name in names[1:]:
        is_prior = name.lower() in ("lnpr", "prior")
        frame[name] = {"rate": rate, "": ""}.get(name, 0.0 if is_prior else -(rate**2) / 2)
    path.write_text(HEADERS[program] + frame.to_csv(sep="\t", header=False, index=False))
    return path


def simulate_chain(transient_length, length=1000):
    """Return N(0, 1) draws, of which the first `transient_length` are shifted by 30."""
    return np.random.default_rng(0).normal(size=length) + 30 * (
        np.arange(length) < transient_length
    )


@pytest.mark.parametrize("program", HEADERS)
def test_trace_drops_first_quarter_and_statistic_columns(tmp_path, program):
    rate = simulate_chain(50)
    tree = pc.read_draws(write_trace(tmp_path / "run.log", rate, program))
    assert list(tree.posterior.data_vars) == ["rate"]
    np.testing.assert_allclose(tree.posterior["rate"][0], rate[250:])
    np.testing.assert_allclose(tree.sample_stats["log_kernel"][0], -(rate[250:] ** 2) / 2)


def test_long_transient_extends_burn_in_or_is_rejected(tmp_path):
    rate = pc.read_draws(write_trace(tmp_path / "run.p", simulate_chain(400))).posterior["rate"]
    assert rate.size == 500
    assert rate.max() < 5
    with pytest.raises(pc.InputError, match="still increasing"):
        pc.read_draws(write_trace(tmp_path / "run.p", simulate_chain(700)))


@pytest.mark.parametrize(
    ("burn_in", "expected_count"), [(0, 1000), (0.7, 300), (700, 300), (1, 999)]
)
def test_burn_in_accepts_a_fraction_or_a_count(tmp_path, burn_in, expected_count):
    path = write_trace(tmp_path / "run.p", simulate_chain(700))
    assert pc.read_draws(path, burn_in=burn_in).posterior.sizes["draw"] == expected_count


@pytest.mark.parametrize("burn_in", [-1, 1.0, 2.5, True, "half", float("nan"), 1000])
def test_invalid_burn_in_is_rejected(tmp_path, burn_in):
    with pytest.raises(pc.InputError, match="burn_in"):
        pc.read_draws(write_trace(tmp_path / "run.p", simulate_chain(0)), burn_in=burn_in)


def test_traces_of_unequal_length_retain_their_last_draws(tmp_path):
    write_trace(tmp_path / "a.run1.p", simulate_chain(0, 1000))
    write_trace(tmp_path / "a.run2.p", -simulate_chain(0, 800))
    rate = pc.read_draws(tmp_path).posterior["rate"]
    np.testing.assert_allclose(rate, [simulate_chain(0)[-600:], -simulate_chain(0, 800)[-600:]])


def test_revbayes_replicates_are_chains(tmp_path):
    rows = [f"{i}\t{i % 2}\t-3\t-2\t-1\t{i}.5\n" for i in range(8)]
    path = tmp_path / "model.log"
    path.write_text(
        "Iteration\tReplicate_ID\tPosterior\tLikelihood\tPrior\tbr[1]\n" + "".join(rows)
    )
    lengths = pc.read_draws(path).posterior["br"].sel(br_dim_0=1)
    assert lengths.values.tolist() == [[2.5, 4.5, 6.5], [3.5, 5.5, 7.5]]


def test_truncated_last_line_of_a_trace_is_rejected(tmp_path):
    path = write_trace(tmp_path / "run.p", simulate_chain(0))
    path.write_text(path.read_text()[:-15])
    with pytest.raises(pc.InputError, match="line 1002 is truncated"):
        pc.read_draws(path)


def test_generic_table_with_a_transient_requires_burn_in(tmp_path):
    path = tmp_path / "draws.csv"
    pd.DataFrame({"mu": simulate_chain(0) + 40 * 0.97 ** np.arange(1000)}).to_csv(path)
    with pytest.raises(pc.InputError, match=r"draws of 'mu' lie far.*burn_in="):
        pc.read_draws(path)
    assert pc.read_draws(path, burn_in=0.2).posterior["mu"].max() < 5


def test_stationary_chains_have_no_detected_transient(tmp_path, seed_offset):
    rng = np.random.default_rng(seed_offset + 1)
    autocorrelated = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=(1200, 60)), axis=0)[
        200:
    ]
    draws = np.hstack([autocorrelated, np.exp(autocorrelated), rng.standard_cauchy((1000, 60))])
    pd.DataFrame(draws).to_csv(tmp_path / "draws.csv")
    assert pc.read_draws(tmp_path / "draws.csv").posterior.sizes["draw"] == 1000


def test_index_and_statistic_names_are_parameters_in_stan_output(tmp_path):
    path = tmp_path / "output.csv"
    path.write_text(
        "# stan_version_major = 2\nlp__,chain,draw.1,iteration,lp,logp\n"
        "-1,0.5,1.5,2,3.5,4.5\n-2,0.25,1.25,1,3.25,4.25\n"
    )
    posterior = pc.read_draws(path).posterior
    assert list(posterior.data_vars) == ["chain_", "draw_", "iteration", "lp", "logp"]
    assert posterior["chain_"].values.tolist() == [[0.5, 0.25]]


def test_warmup_is_dropped_from_stan_draws_saved_without_comments(tmp_path, outside_data):
    files = sorted((outside_data / "draws/cmdstan").glob("eight_schools_warmup-*.csv"))
    frame = pd.concat(
        pd.read_csv(file, comment="#").assign(**{".chain": i}) for i, file in enumerate(files)
    )
    frame.to_csv(tmp_path / "draws.csv")
    tree = pc.read_draws(tmp_path / "draws.csv")
    np.testing.assert_allclose(tree.posterior["mu"], pc.read_draws(files).posterior["mu"])
    assert "2,000 draws in all" in tree.attrs["notes"][0]


@pytest.mark.parametrize(
    ("statistics", "first"),
    [
        ({"warmup": np.arange(80) < 30}, 30),
        ({"stepsize__": np.linspace(0.1, 0.2, 80)}, 0),
        ({"stepsize__": np.repeat([0.1, 0.2], 40)}, 0),
    ],
    ids=["flagged", "jittered step size", "stacked chains"],
)
def test_warmup_rows_are_dropped_only_if_flagged_or_adapting(tmp_path, statistics, first):
    mu = simulate_chain(0, 80)
    pd.DataFrame({"mu": mu} | statistics).to_csv(tmp_path / "draws.csv")
    posterior = pc.read_draws(tmp_path / "draws.csv").posterior
    assert list(posterior.data_vars) == ["mu"]
    np.testing.assert_allclose(posterior["mu"][0], mu[first:])


def test_stepping_stone_run_is_rejected(tmp_path):
    power = np.repeat(np.linspace(1, 0.02, 50) ** 2.5, 20)
    with pytest.raises(pc.InputError, match="stepping-stone"):
        pc.read_draws(write_trace(tmp_path / "run.p", simulate_chain(0) / np.sqrt(power)))
    ordinary_run = pc.read_draws(write_trace(tmp_path / "run.p", simulate_chain(0)))
    np.testing.assert_allclose(ordinary_run.posterior["rate"][0], simulate_chain(0)[250:])


@pytest.mark.parametrize("combined", ["all.log", "together.log"])
def test_runs_together_with_their_combined_log_are_rejected(tmp_path, combined):
    runs = simulate_chain(0).reshape(2, -1)
    for number, rate in enumerate(runs):
        write_trace(tmp_path / f"run_{number}.log", rate, "RevBayes")
    assert pc.read_draws(tmp_path).posterior.sizes["chain"] == 2
    write_trace(tmp_path / combined, runs.T.ravel(), "RevBayes")
    with pytest.raises(pc.InputError, match="repeats the draws"):
        pc.read_draws(tmp_path)
    np.testing.assert_allclose(
        pc.read_draws(tmp_path / "run_*.log").posterior["rate"], runs[:, 125:]
    )


@pytest.mark.parametrize("repeated", [1, 50])
def test_resumed_run_retains_each_state_once(tmp_path, repeated):
    rate = simulate_chain(0)
    overwritten = (
        write_trace(tmp_path / "run.log", rate + 0.5, "BEAST 2")
        .read_text()
        .splitlines(keepends=True)
    )
    lines = write_trace(tmp_path / "run.log", rate, "BEAST 2").read_text().splitlines(keepends=True)
    (tmp_path / "run.log").write_text(
        "".join(lines[:600] + overwritten[600 : 600 + repeated] + lines[600:])
    )
    np.testing.assert_allclose(pc.read_draws(tmp_path).posterior["rate"], [rate[250:]])


def test_beast_factors_are_listed_in_a_note(tmp_path):
    notes = pc.read_draws(write_trace(tmp_path / "run.log", simulate_chain(0), "BEAST 1")).attrs[
        "notes"
    ]
    assert "Left out the sampler's records: treeLikelihood, coalescent." in notes

"""Simulated output in the layouts of Cobaya, GetDist and nested samplers."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymc_compat as pc

OTHER = stats.norm(2.5, 0.5)


def simulate_metropolis(seed, step_count=20_000, temperature=1):
    """Return Cobaya's columns for a target of N(0, 1): one row per accepted state."""
    rng = np.random.default_rng(seed)
    states, weights = [8.0], [1]
    steps = 3 * np.sqrt(temperature) * rng.normal(size=step_count)
    for step, threshold in zip(steps, rng.exponential(size=step_count), strict=True):
        if ((states[-1] + step) ** 2 - states[-1] ** 2) / 2 < temperature * threshold:
            states.append(states[-1] + step)
            weights.append(0)
        weights[-1] += 1
    x = np.array(states)
    columns = {"weight": weights, "minuslogpost": (3 + x**2 / 2) / temperature, "x": x}
    return pd.DataFrame(columns | {"minuslogprior": 3, "chi2": x**2, "chi2__like": x**2})


def simulate_nested_run(seed, live_count=1000):
    """Return the dead points for a likelihood of N(0, 1) and a uniform prior on (-10, 10)."""
    rng = np.random.default_rng(seed)
    volumes = np.exp(-np.cumsum(rng.exponential(size=10 * live_count)) / live_count)
    x = 10 * volumes * rng.choice([-1, 1], len(volumes))
    weights = volumes * np.exp(-(x**2) / 2)
    return pd.DataFrame({"weight": weights / weights.sum(), "logl": -(x**2) / 2, "x": x})


def assert_is_standard_normal(fit):
    table = pc.summary(fit, OTHER)
    assert list(table.index) == ["x"]
    row, expected = table.loc["x"], pc.compatibility(stats.norm(), OTHER).value
    assert abs(row["compat"] - expected) < 4 * row["mcse_compat"] < 4


@pytest.mark.parametrize("temperature", [1, 3])
def test_cobaya_chains_are_weighted(tmp_path, temperature, seed_offset):
    for chain in (1, 2):
        frame = simulate_metropolis(seed_offset + chain, temperature=temperature)
        np.savetxt(tmp_path / f"run.{chain}.txt", frame, "%.8g", header="  ".join(frame))
    tree = pc.read_draws(tmp_path)
    assert tree.posterior.sizes["chain"] == 2
    np.testing.assert_allclose(
        tree.sample_stats["log_kernel"], -3 - tree.posterior["x"] ** 2 / 2, rtol=1e-6
    )
    assert_is_standard_normal(tree)


def test_cobaya_data_frame_is_weighted(seed_offset):
    assert_is_standard_normal(simulate_metropolis(seed_offset + 3).iloc[100:])


def test_getdist_chain_is_named_by_its_paramnames_file_or_by_a_header(tmp_path, seed_offset):
    path, names_path = tmp_path / "run_1.txt", tmp_path / "run.paramnames"
    np.savetxt(path, simulate_metropolis(seed_offset + 4).iloc[:, :3])
    with pytest.raises(pc.InputError, match="starting with 'weight minuslogpost'"):
        pc.read_draws(path)
    (tmp_path / "named.dat").write_text("weight minuslogpost x\n" + path.read_text())
    expected = pc.read_draws(tmp_path / "named.dat")
    assert_is_standard_normal(expected)
    names_path.write_text("x\ny\n")
    with pytest.raises(pc.InputError, match="names 2; name each parameter"):
        pc.read_draws(path)
    names_path.write_text("x*\t\\xi\n")
    for given in (path, names_path, tmp_path):
        assert pc.read_draws(given).equals(expected)


def test_nested_runs_are_weighted_and_lose_no_burn_in(tmp_path, seed_offset):
    for index, live_count in enumerate([1000, 400]):
        frame = simulate_nested_run(seed_offset + index, live_count)
        frame.to_csv(tmp_path / f"weighted_post{index}.txt", sep=" ", index=False)
    tree = pc.read_draws(tmp_path)
    assert tree.posterior["x"].size == 14_000
    assert_is_standard_normal(tree)


@pytest.mark.parametrize("library", ["dynesty", "anesthetic", "unknown"])
def test_nested_data_frame_is_weighted(library, seed_offset):
    frame = simulate_nested_run(seed_offset + 5)
    weights = frame.pop("weight")
    if library == "dynesty":
        frame["logwt"] = np.log(weights)
    elif library == "unknown":
        frame = frame[["x"]].assign(weights=weights)
    else:
        frame.index = pd.MultiIndex.from_arrays([frame.index, weights], names=[None, "weights"])
        frame.columns = pd.MultiIndex.from_arrays(
            [["logL", "x"], ["$L$", "$x$"]], names=[None, "labels"]
        )
    assert_is_standard_normal(frame)


def test_anesthetic_csv_with_labels_keeps_its_weights(tmp_path, seed_offset):
    frame = simulate_nested_run(seed_offset + 5)
    frame.index = pd.MultiIndex.from_arrays(
        [frame.index, frame.pop("weight")], names=[None, "weights"]
    )
    frame.columns = pd.MultiIndex.from_arrays(
        [["logL", "x"], ["$L$", "$x_{1,2}$"]], names=[None, "labels"]
    )
    frame.to_csv(tmp_path / "run.csv")
    assert_is_standard_normal(tmp_path / "run.csv")


@pytest.mark.parametrize("directory", [".", "chains"])
def test_ultranest_directory_is_read_from_its_weighted_file(tmp_path, directory, seed_offset):
    frame = simulate_nested_run(seed_offset + 6)
    (tmp_path / "chains").mkdir()
    (tmp_path / "debug.log").write_text("started\n")
    frame.to_csv(tmp_path / "chains/weighted_post.txt", sep=" ", index=False)
    frame[["logl"]].to_csv(tmp_path / "chains/run.txt", sep=" ", index=False)
    assert_is_standard_normal(tmp_path / directory)


def test_dead_points_are_rejected_in_favor_of_the_weighted_file(tmp_path, seed_offset):
    frame = simulate_nested_run(seed_offset + 6)
    np.savetxt(tmp_path / "run_dead-birth.txt", frame[["x", "logl", "logl"]])
    np.savetxt(tmp_path / "run.txt", frame.assign(logl=-2 * frame["logl"]))
    (tmp_path / "run.paramnames").write_text("x\n")
    with pytest.raises(pc.InputError, match=r"working points.*<root>\.txt"):
        pc.read_draws(tmp_path / "run_dead-birth.txt")
    assert_is_standard_normal(tmp_path / "run.txt")


def test_column_named_weight_is_otherwise_a_parameter():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["weight", "x"])
    assert list(pc.summary(frame.abs(), frame).index) == ["weight", "x"]
    with pytest.raises(pc.InputError, match="rename the column if it is a parameter"):
        pc.summary(frame.assign(logl=1.5), frame)
    renamed = frame.rename(columns={"weight": "mass"})
    assert list(pc.summary(renamed.assign(logl=1.5), renamed).index) == ["mass", "x"]

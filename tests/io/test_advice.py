"""Following the advice in an error about a file or an input gives the right draws.

Advice that needs one sampler's files is followed beside the other tests of that format.
"""

import gzip
import io
import pickle
import re
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from scipy import stats

import pymc_compat as pc
from pymc_compat.inputs.matching import Selection, match_inputs

CLEAN = "mu,tau\n0.5,1.25\n-1.5,2\n"
TWO_CHAINS = {"a.csv": "mu,tau\n0.5,1.25\n", "b.csv": "mu,tau\n-1.5,2\n"}
CHAIN_COLUMN = "chain,mu,tau\n1,0.5,1.25\n2,-1.5,2\n"
STAN = "# stan_version_major = 2\n# method = {}\n# num_samples = 2\n"
TRACE = "Gen\tLnL\tmu\ttau\n0\t-1.5\t0.5\t1.25\n1000\t-2.5\t-1.5\t2.00\n"
CODA = {"CODAchain1.txt": "1 0.5\n2 -1.5\n1 1.25\n2 2\n", "CODAindex.txt": "mu 1 2\ntau 3 4\n"}
JSON_CHAINS = '[{"mu": [0.5, -1.5], "tau": [1.25, 2]}]'
CLEAN_DATASET = pd.read_csv(io.StringIO(CLEAN)).rename_axis("draw").to_xarray().expand_dims("chain")
NETCDF = bytes(CLEAN_DATASET.to_netcdf(engine="h5netcdf"))
TAR_MEMBER = tarfile.TarInfo("draws.csv").tobuf() + CLEAN.encode()


def serialize_stores(*datasets):
    return {f"{i}.nc": bytes(d.to_netcdf(engine="h5netcdf")) for i, d in enumerate(datasets)}


STORE_CHAINS = serialize_stores(
    *(CLEAN_DATASET.isel(draw=[i], drop=True).drop_vars("draw") for i in (0, 1))
)

# The advice, the content that receives it, and the content after following it.
CASES = [
    ("add a line that names each column", "0.5,1.25\n-1.5,2\n", CLEAN),
    ("may be chains or parameters", "draw,0,1\n0,0.5,-1.5\n1,1.25,2.5\n", CHAIN_COLUMN),
    ("keep only the one that names", CLEAN.replace("tau\n", "tau\nkg,cm\n"), CLEAN),
    ("repair or remove that line", CLEAN + "0.7", CLEAN),
    ("write a plain number", CLEAN.replace("-1.5", "-1.5 kg"), CLEAN),
    ("with decimal points", "mu\ttau\n1,500\t1,250\n-1,500\t2\n", CLEAN.replace(",", "\t")),
    ("save it as CSV in UTF-8", CLEAN.encode("utf-16"), CLEAN),
    ("keep each draw on one line", 'mu,tau,note\n0.5,1.25,"a\n-1.5,2,b"\n', CLEAN),
    ("give each chain its own file", "".join(TWO_CHAINS.values()), TWO_CHAINS),
    ("give each its own name", CLEAN.replace("tau", "mu"), CLEAN),
    ("name or remove it", "mu,,tau\n0.5,0.1,1.25\n-1.5,0.2,2\n", CLEAN),
    ("keep one of them", "a.1,a[1]\n0.5,0.5\n", CLEAN),
    ("give the draws themselves", "name,mean,sd\nmu,-0.5,1.4\ntau,1.6,0.5\n", CLEAN),
    ("one column per parameter", "variable,value\nmu,0.5\ntau,1.25\nmu,-1.5\ntau,2\n", CLEAN),
    ("and a 'chain' column", "1.mu,2.mu,1.tau,2.tau\n0.5,-1.5,1.25,2\n", CHAIN_COLUMN),
    ("give one row per draw", "draw,mu,tau\n1,0.5,1.25\n1,-1.5,2\n1,0,0\n1,0,0\n", CHAIN_COLUMN),
    ("fill or remove them", CHAIN_COLUMN.replace("\n2,", "\n,"), CHAIN_COLUMN),
    ("give chains of equal length", CHAIN_COLUMN + "2,0.1,0.2\n", CHAIN_COLUMN),
    ("rename it if it is a parameter", CLEAN.replace("tau", "chain"), CLEAN),
    ("rename it if it is a parameter", CLEAN.replace("tau", "draw"), CLEAN),
    (
        "let the sampler finish",
        "mu,tau,warmup\n9.5,9,1\n",
        "mu,tau,warmup\n9.5,9,1\n0.5,1.25,0\n-1.5,2,0\n",
    ),
    (
        "let the sampler finish",
        STAN.format("sample") + TWO_CHAINS["a.csv"],
        STAN.format("sample") + CLEAN,
    ),
    ("run sample", STAN.format("optimize") + TWO_CHAINS["a.csv"], STAN.format("sample") + CLEAN),
    ("give the chains of one fit", TWO_CHAINS | {"c.csv": "nu\n0.5\n"}, TWO_CHAINS),
    (
        "as_draws_df",
        {"fit.rds": b"\x1f\x8b"},
        '"","mu","tau",".chain",".iteration",".draw"\n"1",0.5,1.25,1,1,1\n"2",-1.5,2,1,2,2\n',
    ),
    ("keep the header on one line", CLEAN.replace("mu,tau", '"mu","tau\n(cm)"'), CLEAN),
    ("keep the header on one line", '"mu\n(kg)",2020\n0.5,1.25\n', CLEAN),
    ("with commas, semicolons", CLEAN.replace(",", "|"), CLEAN),
    ("convert text to numbers", {"a.json": '[{"mu": ["0.5", "-1.5"]}]'}, JSON_CHAINS),
    ("columns look like draws", '"",1,2,3\n"mu",0.5,-1.5,0\n"tau",1.25,2,0\n', CLEAN),
    ("columns look like draws", ",V1,V2,V3\nmu,0.5,-1.5,0\ntau,1.25,2,0\n", CLEAN),
    ("columns look like draws", "chain,0,1,2\n0,0.5,-1.5,0\n1,1.5,2,0\n", CHAIN_COLUMN),
    ("give the draws themselves", '"","2.5%","50%"\n"mu",-1.5,0.5\n"tau",1.2,2\n', CLEAN),
    ("give the draws themselves", ",mu,tau\ncount,2,2\nmean,-0.5,1.6\nstd,1.4,0.5\n", CLEAN),
    ("side by side", "mu,tau,mu,tau\n0.5,1.25,-1.5,2\n", CHAIN_COLUMN),
    ("side by side", "mu,tau,mu.1,tau.1\n0.5,1.25,-1.5,2\n", CHAIN_COLUMN),
    ("remove any thousands separators", TRACE.replace("1000", "1.500"), TRACE),
    ("remove that line", TRACE + "2000\t-2.5\t0.5\t1.", TRACE),
    ("remove that line", CODA | {"CODAchain1.txt": CODA["CODAchain1.txt"] + "3"}, CODA),
    ("copy both files", CODA | {"CODAindex.txt": "mu 1 3\ntau 4 4\n"}, CODA),
    ("give the run's .p or .log", {"run.t": "#NEXUS\nbegin trees;\n"}, {"run.p": TRACE}),
    ("one object per chain", '{"mu": 0.5, "tau": 1.25}\n{"mu": -1.5, "tau": 2}\n', JSON_CHAINS),
    ("extract its files", gzip.compress(TAR_MEMBER), CLEAN),
    ("decompress it", gzip.compress(NETCDF), NETCDF),
    ("save or copy it again", NETCDF[:-100], NETCDF),
    ("run git lfs pull", "version https://git-lfs.github.com/spec/v1\n", CLEAN),
    ("download the raw file", "<!DOCTYPE html>\n<p>0.5</p>\n", CLEAN),
    ("save fewer variables", "1," * 1_000_001, CLEAN),
    ("give either stores or tables", {"a.nc": NETCDF, "b.csv": CLEAN}, NETCDF),
    ("the chains of one fit", STORE_CHAINS | {"c.nc": NETCDF}, STORE_CHAINS),
    ("the chains of one fit", serialize_stores(CLEAN_DATASET, CLEAN_DATASET[["mu"]]), STORE_CHAINS),
]


def write_files(directory, content):
    directory.mkdir()
    files = content if isinstance(content, dict) else {"draws.csv": content}
    for name, text in files.items():
        (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory / "*"


def assert_has_clean_draws(tree):
    values = {name: array.values.ravel().tolist() for name, array in tree.posterior.items()}
    assert values == {"mu": [0.5, -1.5], "tau": [1.25, 2]}


@pytest.mark.parametrize(("advice", "invalid", "corrected"), CASES, ids=[case[0] for case in CASES])
def test_corrected_file_gives_the_draws(tmp_path, advice, invalid, corrected):
    with pytest.raises(pc.InputError, match=advice):
        pc.read_draws(write_files(tmp_path / "invalid", invalid))
    assert_has_clean_draws(pc.read_draws(write_files(tmp_path / "corrected", corrected)))


def test_pickled_fit_is_read_after_saving_it_as_netcdf(tmp_path):
    fit = pc.read_draws(write_files(tmp_path / "fit", CLEAN))
    (tmp_path / "fit.pkl").write_bytes(pickle.dumps(fit))
    with pytest.raises(pc.InputError, match="to_netcdf"):
        pc.read_draws(tmp_path / "fit.pkl")
    fit.to_netcdf(tmp_path / "fit.nc")
    assert_has_clean_draws(pc.read_draws(tmp_path / "fit.nc"))


def test_pattern_in_the_error_for_a_mixed_directory_is_readable(tmp_path):
    directory = write_files(tmp_path / "fit", TWO_CHAINS | {"other.tsv": "nu\n0.5\n"}).parent
    with pytest.raises(pc.InputError, match="choose with a pattern") as raised:
        pc.read_draws(directory)
    assert_has_clean_draws(pc.read_draws(str(raised.value).split("'")[1]))


def test_saved_sweep_is_opened_as_a_sweep():
    path = Path(__file__).parents[1] / "stored/v1/sweep.nc"
    with pytest.raises(pc.InputError, match=r"open it with PowerSweep\.from_netcdf"):
        pc.read_draws(path)
    assert pc.PowerSweep.from_netcdf(path).settings["historical"] == ["historical"]


def test_directory_errors_lead_to_its_files(tmp_path):
    pattern = write_files(tmp_path / "fit", {"draws.dat": CLEAN})
    with pytest.raises(pc.InputError, match="give the path or a pattern"):
        pc.read_draws(tmp_path / "fit")
    with pytest.raises(pc.InputError, match="give one file in it"):
        pc.read_draws(tmp_path / "f*")
    assert_has_clean_draws(pc.read_draws(pattern))


def test_draws_above_a_size_limit_are_read_after_reducing_them(tmp_path, monkeypatch):
    monkeypatch.setattr("pymc_compat.io.tables.MAX_TEXT_BYTES", len(CLEAN))
    monkeypatch.setattr("pymc_compat.io.stores.MAX_STORE_BYTES", CLEAN_DATASET.nbytes)
    with pytest.raises(pc.InputError, match="thin the draws, or save them as netCDF"):
        pc.read_draws(write_files(tmp_path / "text", CLEAN + "0,0\n"))
    extended = serialize_stores(CLEAN_DATASET.assign(nu=CLEAN_DATASET["mu"]))
    with pytest.raises(pc.InputError, match="save fewer variables"):
        pc.read_draws(write_files(tmp_path / "store", extended))
    assert_has_clean_draws(pc.read_draws(write_files(tmp_path / "thinned", CLEAN)))
    assert_has_clean_draws(pc.read_draws(write_files(tmp_path / "reduced", NETCDF)))


def format_chain(transient_length, draw_count=1000, is_trace=False):
    """Return a simulated N(0, 1) chain that starts at 100 and descends linearly."""
    rows = np.arange(draw_count)
    mu = np.random.default_rng(0).normal(size=draw_count)
    mu += 100 * np.maximum(1 - rows / transient_length, 0)
    columns = {"Gen": rows, "LnL": -(mu**2) / 2, "LnPr": 0.0} if is_trace else {}
    return pd.DataFrame(columns | {"mu": mu}).to_csv(index=False)


def test_burn_in_from_the_error_removes_the_transient_of_every_file(tmp_path):
    pattern = write_files(tmp_path / "fit", {"a.csv": format_chain(50), "b.csv": format_chain(300)})
    with pytest.raises(pc.InputError, match="set the number to drop") as raised:
        pc.read_draws(pattern)
    count = int(re.search(r"the first (\d+) draws", str(raised.value))[1])
    with pytest.raises(pc.InputError, match="count saved draws, not generations, or give a frac"):
        pc.read_draws(pattern, burn_in=100 * count)
    for burn_in in (count, count / 1000):
        assert abs(pc.read_draws(pattern, burn_in=burn_in).posterior["mu"]).max() < 5


def test_unconverged_trace_is_read_after_running_longer_or_with_burn_in(tmp_path):
    short = write_files(tmp_path / "short", format_chain(700, is_trace=True))
    with pytest.raises(pc.InputError, match="run the chain for longer, or set the burn-in"):
        pc.read_draws(short)
    longer = write_files(tmp_path / "long", format_chain(700, 3000, is_trace=True))
    for tree in (pc.read_draws(longer), pc.read_draws(short, burn_in=700)):
        assert abs(tree.posterior["mu"]).max() < 5


# Simulated, with the axes (chain, draw, element).
DRAWS = np.random.default_rng(0).normal([0, 50], 1, (2, 10, 2))
FIT = {"b": DRAWS}
ARRAY = xr.DataArray(DRAWS, dims=["chain", "draw", "element"], name="b")
FRAMES = [pd.DataFrame(chain, columns=["b[0]", "b[1]"]) for chain in DRAWS]
FRAME = pd.concat(chain.assign(chain=index) for index, chain in enumerate(FRAMES))
FLAT_DRAWS = DRAWS.reshape(-1, 2)
ONE_BASED = FRAME.set_axis(["b.1", "b.2", "chain"], axis=1)
SUFFIXED = FRAME.set_axis(["b_1", "b_2", "chain"], axis=1)
LABELLED = ARRAY.assign_coords(element=["p", "q"])
RELABELLED = ARRAY.assign_coords(element=["p", "r"])
EXTENDED = LABELLED.reindex(element=["z", "q", "p"], fill_value=0.0)
RENAMED_DIMS = ARRAY.rename(chain="walker", draw="step")
PRIOR_TREE = xr.DataTree.from_dict({"prior": ARRAY.to_dataset()})
WITH_NAN = FIT | {"c": np.full((2, 10), np.nan)}
WITH_SCALAR = FIT | {"c": DRAWS[..., 0]}

# The advice, the inputs that receive it, and the inputs and selection after following it. A lone
# input is compared with FIT, and None repeats the inputs.
INPUT_CASES = [
    ("Concatenate them, with a 'chain' column", FRAMES, FRAME, {}),
    ("Pass the frame itself", {"b": FRAME}, FRAME.convert_dtypes(dtype_backend="pyarrow"), {}),
    ("give each element its own column", FRAME[["chain"]].assign(b=list(FLAT_DRAWS)), FRAME, {}),
    ("give each its own name", FRAME.set_axis(["b", "b", "chain"], axis=1), FRAME, {}),
    ("give the draws themselves", FRAME.describe(), FRAME, {}),
    ("give the draws themselves", FRAME.agg(["mean", "std"]).T, FRAME, {}),
    ("one named column per parameter", FRAMES[0].T, FRAME, {}),
    ("pass the DataArray", ARRAY[..., 0].to_pandas(), ARRAY, {}),
    ("pass the DataArray", ARRAY[..., 0].to_pandas().T, ARRAY, {}),
    ("to_xarray()", ARRAY.to_series(), ARRAY.to_series().to_xarray(), {}),
    ("xarray.concat", list(ARRAY), xr.concat(list(ARRAY), "chain"), {}),
    ("Pass one dict of arrays", [{"b": chain} for chain in DRAWS], FIT, {}),
    ("Pass draws", io.StringIO(FRAME.to_csv()), FRAME, {}),
    ("must have equal lengths", {"b": [DRAWS[0], DRAWS[1, 1:]]}, {"b": list(DRAWS)}, {}),
    ("add a chain axis with x[None]", FLAT_DRAWS, FLAT_DRAWS[None], {}),
    ("x.swapaxes(0, 1)", DRAWS.swapaxes(0, 1), DRAWS.swapaxes(0, 1).swapaxes(0, 1), {}),
    ("name the axes", FLAT_DRAWS, xr.DataArray(FLAT_DRAWS, dims=["draw", "element"]), {}),
    ("Give each the axes", FIT | {"c": np.ones(20)}, FIT | {"c": np.ones((2, 10))}, {}),
    ("with sample_dims=", (RENAMED_DIMS, RENAMED_DIMS), None, {"sample_dims": ["walker", "step"]}),
    ("rename these dimensions", RENAMED_DIMS, RENAMED_DIMS.rename(walker="chain", step="draw"), {}),
    ("pass group= as one of: prior", PRIOR_TREE, None, {"group": "prior"}),
    ("exclude the variable with var_names=", (WITH_NAN, WITH_NAN), None, {"var_names": "~c"}),
    ("Choose one with var_names=", (WITH_SCALAR, DRAWS), None, {"var_names": "b"}),
    ("pass a dict of arrays", (WITH_SCALAR, DRAWS), (WITH_SCALAR, FIT), {}),
    ("rename={'old': 'new'}", {"beta": DRAWS}, None, {"rename": {"beta": "b"}}),
    ("rename={'b[*]': 'b[*]'}", ONE_BASED, None, {"rename": {"b[*]": "b[*]"}}),
    ("{'b[0]': 'b[1]', ...}", ONE_BASED, None, {"rename": {"b[0]": "b[1]", "b[1]": "b[2]"}}),
    ("{'b[0]': 'b[p]', ...}", LABELLED, None, {"rename": {"b[0]": "b[p]", "b[1]": "b[q]"}}),
    ("{'b_1': 'b[0]', ...}", SUFFIXED, None, {"rename": {"b_1": "b[0]", "b_2": "b[1]"}}),
    ("Select shared labels", (LABELLED, EXTENDED), None, {"coords": {"element": ["p", "q"]}}),
    (
        "along 'element' and 'site'",
        (LABELLED, EXTENDED.rename(element="site")),
        None,
        {"coords": {"element": ["p", "q"], "site": ["p", "q"]}},
    ),
    ("map elements", (LABELLED, RELABELLED), None, {"rename": {"b[r]": "b[q]"}}),
    (
        "or exclude the variable",
        (
            ARRAY.to_dataset().assign(c=LABELLED.rename(element="site")),
            ARRAY.to_dataset().assign(c=RELABELLED.rename(element="site")),
        ),
        None,
        {"var_names": "~c"},
    ),
    (
        "var_names='~c'",
        (FIT | {"c": DRAWS}, FRAME.assign(c_1=0.0, c_2=0.0)),
        None,
        {"var_names": "~c"},
    ),
]


def read_matched_draws(inputs, **selection):
    """Return what the measures receive, with the axes (input, draw, parameter)."""
    first, second = inputs if isinstance(inputs, tuple) else (FIT, inputs)
    matched = match_inputs({"reference": first, "other": second}, Selection(**selection))
    return np.stack(
        [
            [matched.validate_draws(name, index, column) for name, column in columns.items()]
            for index, columns in matched.iterate_columns()
        ],
        axis=-1,
    )


@pytest.mark.parametrize(
    ("advice", "invalid", "corrected", "selection"), INPUT_CASES, ids=[c[0] for c in INPUT_CASES]
)
def test_corrected_input_pairs_the_draws(advice, invalid, corrected, selection):
    with pytest.raises(pc.InputError, match=re.escape(advice)):
        read_matched_draws(invalid)
    draws = read_matched_draws(invalid if corrected is None else corrected, **selection)
    np.testing.assert_array_equal(draws, [FLAT_DRAWS, FLAT_DRAWS])


@pytest.mark.parametrize(
    ("advice", "invalid", "corrected", "expected"),
    [
        (
            "map every element of b",
            {"rename": {"b[0]": "b[1]"}},
            {"rename": {"b[0]": "b[1]", "b[1]": "b[2]"}},
            FLAT_DRAWS,
        ),
        (
            "coords=, along b_dim_0",
            {"var_names": "b[1]"},
            {"coords": {"b_dim_0": [1]}},
            FLAT_DRAWS[:, 1:],
        ),
    ],
)
def test_corrected_selection_gives_the_draws(advice, invalid, corrected, expected):
    with pytest.raises(pc.InputError, match=re.escape(advice)):
        read_matched_draws(FIT, **invalid)
    np.testing.assert_array_equal(read_matched_draws(FIT, **corrected), [expected, expected])


def test_unsupported_distribution_is_replaced_by_its_draws():
    distribution = stats.multivariate_t([0, 0], df=5)
    first, second = distribution.rvs(size=(2, 2000), random_state=0)[:, None]
    with pytest.raises(pc.InputError, match="pass draws from it instead"):
        pc.summary(first, distribution)
    assert (pc.summary(first, second)["compat"] > 99).all()


def test_complex_column_is_replaced_by_its_parts():
    frame = pd.DataFrame({"z": np.arange(8) + 2j * np.arange(8)})
    with pytest.raises(pc.InputError, match="give each part its own column"):
        pc.summary(frame)
    parts = pa.record_batch({"real": np.real(frame["z"]), "imaginary": np.imag(frame["z"])})
    assert pc.summary(parts, parts)["mean_ref"].to_dict() == {"real": 3.5, "imaginary": 7}


def test_report_named_as_pdf_is_written_as_html(tmp_path):
    table = pc.summary(stats.norm(), stats.norm(1))
    with pytest.raises(pc.InputError, match=r"name it \.html"):
        pc.report(table, tmp_path / "report.pdf")
    assert "<html" in pc.report(table, tmp_path / "report.html").read_text(encoding="utf-8")

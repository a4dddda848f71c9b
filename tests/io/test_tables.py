import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import pymc_compat as pc

CLEAN = "mu,tau\n0.5,1.25\n-1.5,2\n3,0.125\n"
EXPECTED_VALUES = {"mu": [[0.5, -1.5, 3]], "tau": [[1.25, 2, 0.125]]}


def read_content(directory, content, **options):
    path = directory / "draws.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return pc.read_draws(path, **options)


def get_posterior_values(tree):
    return {name: array.values.tolist() for name, array in tree.posterior.data_vars.items()}


DIALECTS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "decimal commas in quotes": 'mu,tau\n"0,5","1,25"\n"-1,5",2\n3,"0,125"\n',
    "blank rows": CLEAN.replace("\n", "\n\n  \n,\n"),
    "title": "Draws, second run of 2024\n\n" + CLEAN,
    "padded title": "Draws,\n" + CLEAN,
    "export details": "Saved by,Calc\nRows,3\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "padded cells": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "−"),
    "pandas index": ",mu,tau\n0,0.5,1.25\n1,-1.5,2\n2,3,0.125\n",
    "index saved twice": ",Unnamed: 0,mu,tau\n0,0,0.5,1.25\n1,1,-1.5,2\n2,2,3,0.125\n",
    "write.csv": '"","X","mu","tau"\n"1",1,0.5,1.25\n"2",2,-1.5,2\n"3",3,3,0.125\n',
    "write.csv thrice": '"","X.1","X","mu","tau"\n1,1,1,0.5,1.25\n2,2,2,-1.5,2\n3,3,3,3,0.125\n',
    "tidybayes": "mu,tau,.chain,.draw\n0.5,1.25,NA,1\n-1.5,2,NA,2\n3,0.125,NA,3\n",
    "rstanarm": "mu,tau,log-posterior\n0.5,1.25,-1.5\n-1.5,2,-2.5\n3,0.125,-1.25\n",
    "index last": 'mu,tau,""\n0.5,1.25,1\n-1.5,2,2\n3,0.125,3\n',
    "draws first, index last": "draw,mu,tau,\n1,0.5,1.25,0\n2,-1.5,2,1\n3,3,0.125,2\n",
    "write.table": '"mu" "tau"\n"1" 0.5 1.25\n"2" -1.5 2\n"3" 3 0.125\n',
    "savetxt": "# " + CLEAN,
    "remarks": "mu,tau,remark\n0.5,1.25,ok\n-1.5,2,\n3,0.125,ok\n",
    "shuffled draws": "draw,mu,tau\n2,3,0.125\n0,0.5,1.25\n1,-1.5,2\n",
}


@pytest.mark.parametrize("content", DIALECTS.values(), ids=DIALECTS)
def test_each_dialect_gives_the_same_draws(tmp_path, content):
    assert get_posterior_values(read_content(tmp_path, content)) == EXPECTED_VALUES


def test_single_column_with_decimal_commas_is_not_split(tmp_path):
    assert get_posterior_values(read_content(tmp_path, "mu\n0,5\n1,25\n2,75\n")) == {
        "mu": [[0.5, 1.25, 2.75]]
    }


INVALID_FILES = {
    "empty": ("", "is empty"),
    "blank": ("\n\n", "no header and no draws"),
    "header only": ("mu,tau\n", "no rows of numbers"),
    "no header": ("0.5,1.5\n2.5,3.5\n", "no header"),
    "truncated": (CLEAN + "0.7", "line 5 is truncated"),
    "extra cell": (CLEAN + "1,2,3\n", "line 5 is too long"),
    "word in a cell": (CLEAN + "about 1,2\n", "line 5 has 'about 1' in column 'mu'"),
    "word in the first row": ("mu,tau\nabout 1,2\n1,2\n3,4\n", "line 2 has 'about 1'"),
    "spreadsheet error": (CLEAN + "#DIV/0!,2\n", "line 5 has '#DIV/0!'"),
    "thousands": ('mu,tau\n"1,234.5",2.5\n"2,234.5",3.5\n', "line 2 has '1,234.5'"),
    "thousands points": ("mu;tau\n1,5;2,5\n1.234;3,5\n", "line 3 has '1.234'"),
    "thousands or decimals": ("mu\ttau\n1,234\t2\n2,500\t3\n", "decimals or thousands"),
    "units": (CLEAN.replace("tau\n", "tau\nkg,cm\n"), "lines 1 and 2 both look like headers"),
    "units of an index": (",mu,tau\nno.,kg,cm\n1,0.5,1.5\n", "both look like headers"),
    "concatenated files": (CLEAN + CLEAN, "line 5 repeats the header"),
    "repeated name": (CLEAN.replace("tau", "mu"), "several columns are named mu"),
    "one element twice": ("a.1,a[1]\n0.5,2.5\n", "name the same element"),
    "long format": (".draw,.variable,.value\n1,a,0.5\n1,b,0.7\n", "one column per parameter"),
    "summary": ("name,mean,sd\nmu,0.5,1.5\ntau,2.5,0.5\n", "summary of a fit"),
    "chains side by side": ("X1.mu,X2.mu,X1.a.1.,X2.a.1.\n0.5,1.5,2.5,3.5\n", "side by side"),
    "one column per chain": ("chain:1,chain:2\n0.5,1.5\n", "side by side"),
    "a parameter named chain": ("chain,mu\n0.5,1.5\n2.5,3.5\n", "should number the chains"),
    "only warm-up": ("mu,warmup\n0.5,1\n1.5,1\n", "only warm-up"),
    "thousands points in a counter": (
        "Gen\tLnL\tTL\n800\t-2.5\t0.5\n1.000\t-3.5\t0.25\n1.200\t-1.5\t0.75\n",
        "'Gen' should number the draws.*thousands separators",
    ),
    "unequal chains": ("chain,mu\n0,0.5\n0,1.5\n1,2.5\n", "may be truncated"),
    "only sampler statistics": ("lp__,energy__\n0.5,1.5\n", "no columns of parameters"),
    "UTF-16": (CLEAN.encode("utf-16"), "UTF-8"),
    "truncated archive": (b"PK\x03\x04....", "corrupt or truncated"),
}


@pytest.mark.parametrize(("content", "cause"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_file_gives_a_one_line_error_with_the_cause(tmp_path, content, cause):
    with pytest.raises(pc.InputError, match=cause) as raised:
        read_content(tmp_path, content)
    assert "draws.csv" in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickle_is_rejected_without_being_loaded(tmp_path, protocol):
    marker = tmp_path / "ran"

    class MarkerPayload:
        def __reduce__(self):
            return open, (str(marker), "w")

    with pytest.raises(pc.InputError, match="pickle" if protocol > 1 else "Cannot read"):
        read_content(tmp_path, pickle.dumps(MarkerPayload(), protocol))
    assert not marker.exists()


def test_text_above_the_size_limit_is_rejected_before_parsing(tmp_path):
    path = tmp_path / "huge.csv"
    with path.open("wb") as file:
        file.truncate(8 * 10**9 + 1)  # sparse, so it uses no disk space
    with pytest.raises(pc.InputError, match="8 GB"):
        pc.read_draws(path)


def test_r_object_is_rejected_with_export_instructions(tmp_path):
    (tmp_path / "fit.rds").write_bytes(b"\x1f\x8b\x08\x00")
    with pytest.raises(pc.InputError, match="as_draws_df"):
        pc.read_draws(tmp_path / "fit.rds")


def test_too_many_columns_are_rejected(tmp_path):
    with pytest.raises(pc.InputError, match="1,000,000 columns"):
        read_content(tmp_path, "1," * 1_000_001)


def test_missing_draw_is_read_as_nan(tmp_path):
    mu = read_content(tmp_path, CLEAN + "#N/A,2\n,3\n").posterior["mu"]
    assert mu.isnull().values.tolist() == [[False, False, False, True, True]]


def test_draws_from_the_posterior_package(tmp_path):
    tree = read_content(
        tmp_path,
        '"b[1,1]","b[1,2]","lp__",".chain",".iteration",".draw"\n'
        "1.5,5.5,0,1,1,1\n3.5,7.5,0,2,1,3\n2.5,6.5,0,1,2,2\n4.5,8.5,0,2,2,4\n",
    )
    assert get_posterior_values(tree) == {
        "b": [[[[1.5, 5.5]], [[2.5, 6.5]]], [[[3.5, 7.5]], [[4.5, 8.5]]]]
    }
    assert tree.posterior["b_dim_1"].values.tolist() == [1, 2]


def test_matrix_header_needs_no_quotes(tmp_path):
    assert get_posterior_values(read_content(tmp_path, "b[1,1],b[1,2]\n0.5,1.5\n")) == {
        "b": [[[[0.5, 1.5]]]]
    }


@pytest.mark.parametrize(
    "names", [["age[0,5)", "age(5,9]"], ["[y", "mu"], ["mu", "2020"], ["2019", "2020"]]
)
@pytest.mark.parametrize("index", [{"index": True}, {"index_label": "draw"}])
def test_names_with_unbalanced_brackets_or_only_digits_are_kept(tmp_path, names, index):
    content = pd.DataFrame([[0.5, 1.25], [-1.5, 2]], columns=names).to_csv(**index)
    expected = dict(zip(names, [[[0.5, -1.5]], [[1.25, 2]]], strict=True))
    assert get_posterior_values(read_content(tmp_path, content)) == expected


def test_shuffled_row_numbers_are_not_a_parameter(tmp_path):
    frame = pd.DataFrame({"mu": np.cos(np.arange(50)), "state": np.arange(50) % 3})
    content = frame.sample(frac=1, random_state=0).reset_index().to_csv()
    assert list(read_content(tmp_path, content).posterior.data_vars) == ["mu", "state"]


def test_parameters_named_mean_and_sd_beside_chain_labels_are_not_a_summary(tmp_path):
    tree = read_content(tmp_path, "chain,mean,sd\na,0.5,1.5\na,1.5,2.5\n")
    assert get_posterior_values(tree) == {"mean": [[0.5, 1.5]], "sd": [[1.5, 2.5]]}


def test_chain_files_are_found_from_a_list_directory_or_pattern(tmp_path):
    for chain in (10, 2):
        (tmp_path / f"fit-{chain}.csv").write_text(f"mu\n{chain}.5\n{chain}.25\n")
    (tmp_path / "fit-stdout.txt").write_text("Iteration 1\n")
    (tmp_path / "m-diagnostic-202401311200-1-5b0e2f.csv").write_text("p_mu\n0.5\n")
    (tmp_path / "profile.csv").write_text("name,time\na,1\n")
    listed = [tmp_path / "fit-2.csv", tmp_path / "fit-10.csv"]
    for paths in (listed, tmp_path, str(tmp_path / "fit-*.csv")):
        assert get_posterior_values(pc.read_draws(paths)) == {"mu": [[2.5, 2.25], [10.5, 10.25]]}


def test_files_with_different_columns_are_rejected(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    (tmp_path / "b.csv").write_text(CLEAN.replace("tau", "sigma"))
    with pytest.raises(pc.InputError, match="differ in the columns sigma, tau"):
        pc.read_draws(tmp_path)


@pytest.mark.parametrize(
    "path", ["absent.csv", "~absent/a.csv", "absent-*.csv", "x" * 5000, "", [], 3]
)
def test_invalid_path_is_rejected(path):
    with pytest.raises(pc.InputError, match=r"no such file|Expected the path"):
        pc.read_draws(path)


@given(
    draws=arrays(
        float,
        st.tuples(st.integers(1, 3), st.integers(2, 6), st.integers(1, 3)),
        elements=st.floats(-1e300, 1e300, allow_subnormal=False),
    ),
    marks=st.sampled_from([(",", "."), ("\t", "."), (";", "."), (";", ",")]),
    index=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_pandas_csv_round_trips(tmp_path_factory, draws, marks, index, encoding, line_end):
    chains, length, size = draws.shape
    frame = pd.DataFrame(draws.reshape(-1, size), columns=[f"θ[{i}]" for i in range(size)])
    frame["chain"] = np.repeat(range(chains), length)
    path = tmp_path_factory.getbasetemp() / "written.csv"
    separator, decimal = marks
    frame.to_csv(
        path,
        sep=separator,
        decimal=decimal,
        index=index,
        encoding=encoding,
        lineterminator=line_end,
    )
    # Before 3.1, the parser of pandas may lose the last few digits.
    np.testing.assert_allclose(pc.read_draws(path).posterior["θ"], draws, rtol=1e-11)


TOKENS = [*',,;\t "#[].-e01\n\n\n\r\0', "mu", "chain", "draw", "Gen", "LnL", "1.5", "nan", "inf"]


@settings(max_examples=300)
@given(
    start=st.integers(0, len(CLEAN)),
    inserted=st.lists(st.sampled_from(TOKENS), max_size=12).map("".join),
    truncate=st.booleans(),
)
def test_corrupted_file_gives_draws_or_a_one_line_error(
    tmp_path_factory, start, inserted, truncate
):
    content = CLEAN[:start] + inserted + ("" if truncate else CLEAN[start:])
    try:
        is_valid = read_content(tmp_path_factory.getbasetemp(), content).posterior.sizes["draw"] > 0
    except pc.InputError as error:
        is_valid = "\n" not in str(error)
    assert is_valid

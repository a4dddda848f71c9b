import json
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import pymc_compat as pc
from pymc_compat.cli import app

# Simulated, with the axes (chain, draw, element).
DRAWS = np.random.default_rng(0).normal(size=(2, 10, 2))
FRAME = pd.DataFrame(DRAWS.reshape(-1, 2), columns=["b[1]", "b[2]"]).assign(
    chain=np.repeat([0, 1], 10)
)


def write_workbook(path, *sheets):
    """Write each list of rows as a sheet of a minimal OpenDocument workbook."""

    def format_cell(cell):
        if isinstance(cell, str):
            text = f"<text:p>{cell}</text:p>"
            return f'<table:table-cell office:value-type="string">{text}</table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{cell}"/>'

    tables = "".join(
        f'<table:table table:name="Sheet{index}">'
        + "".join(
            f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in rows
        )
        + "</table:table>"
        for index, rows in enumerate(sheets, start=1)
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml", f"<office:document-content>{tables}</office:document-content>"
        )
    return path


def list_rows(frame):
    return [["A title"], [""], list(frame), *frame.to_numpy().tolist()]


def write_posteriordb(path, frame):
    chains = [chain.drop(columns="chain").to_dict("list") for _, chain in frame.groupby("chain")]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("draws.json", json.dumps(chains, indent=2))


WRITERS = {
    "draws.parquet": lambda path, frame: frame.to_parquet(path),
    "draws.feather": lambda path, frame: frame.to_feather(path),
    "draws.ods": lambda path, frame: write_workbook(path, [["Notes"]], list_rows(frame)),
    **dict.fromkeys(
        ["draws.csv.gz", "draws.csv.bz2", "draws.csv.xz", "draws.csv.zip"],
        lambda path, frame: frame.to_csv(path, sep=";", decimal=","),
    ),
}
DRAW_WRITERS = WRITERS | {"draws.json.zip": write_posteriordb}


@pytest.mark.parametrize("name", DRAW_WRITERS)
def test_each_file_type_gives_the_same_draws_unless_truncated(tmp_path, name):
    DRAW_WRITERS[name](tmp_path / name, FRAME)
    path = (tmp_path / name).rename(tmp_path / "no_suffix")
    np.testing.assert_allclose(pc.read_draws(path).posterior["b"], DRAWS, rtol=1e-12)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(pc.InputError, match="corrupt or truncated"):
        pc.read_draws(path)


@pytest.mark.parametrize("name", WRITERS)
def test_benchmark_dose_command_reads_each_file_type(tmp_path, monkeypatch, name):
    def capture_table(table, **_):
        raise pc.InputError(str(table.to_numpy(float).tolist()))

    monkeypatch.setattr(pc, "estimate_benchmark_dose", capture_table)
    table = pd.DataFrame({"Trials": [50, 49], "Dose": [0, 2.5], "Events": [1, 7]})
    WRITERS[name](tmp_path / name, table)
    result = CliRunner().invoke(app, ["benchmark-dose", str(tmp_path / name)])
    assert "[[0.0, 1.0, 50.0], [2.5, 7.0, 49.0]]" in result.stderr


def test_index_of_a_parquet_file_gives_the_chains(tmp_path):
    FRAME.set_index("chain").to_parquet(tmp_path / "draws.parquet")
    np.testing.assert_array_equal(pc.read_draws(tmp_path).posterior["b"], DRAWS)


def test_workbook_needs_a_single_sheet_of_numbers(tmp_path):
    path = write_workbook(tmp_path / "draws.ods", list_rows(FRAME), list_rows(FRAME))
    with pytest.raises(pc.InputError, match="Sheet1, Sheet2 all hold numbers; save one sheet"):
        pc.read_draws(path)
    np.testing.assert_allclose(
        pc.read_draws(write_workbook(path, list_rows(FRAME))).posterior["b"], DRAWS
    )


def test_archive_of_chains_is_read_after_extraction(tmp_path):
    with zipfile.ZipFile(tmp_path / "fit.zip", "w") as archive:
        for index, chain in FRAME.groupby("chain"):
            archive.writestr(f"{index}.csv", chain.to_csv())
        archive.extractall(tmp_path / "fit")
    with pytest.raises(pc.InputError, match="archive of 2 files; extract them"):
        pc.read_draws(tmp_path / "fit.zip")
    np.testing.assert_allclose(pc.read_draws(tmp_path / "fit").posterior["b"], DRAWS)


def test_numpy_archive_is_read_by_numpy(tmp_path):
    np.savez(tmp_path / "fit.npz", b=DRAWS, c=DRAWS[..., 0])
    with pytest.raises(pc.InputError, match=r"pass the result of numpy\.load"):
        pc.read_draws(tmp_path / "fit.npz")
    with np.load(tmp_path / "fit.npz") as fit:
        assert list(pc.summary(fit, fit).index) == ["b[0]", "b[1]", "c"]


def test_netcdf_3_is_read_after_conversion(tmp_path):
    dataset = xr.Dataset({"b": (("chain", "draw", "element"), DRAWS)})
    dataset.to_netcdf(tmp_path / "old.nc", engine="scipy")
    with pytest.raises(pc.InputError, match=r"netCDF-3.*h5netcdf"):
        pc.read_draws(tmp_path / "old.nc")
    xr.load_dataset(tmp_path / "old.nc").to_netcdf(tmp_path / "new.nc", engine="h5netcdf")
    np.testing.assert_array_equal(pc.read_draws(tmp_path / "new.nc").posterior["b"], DRAWS)


def test_example_in_the_error_for_other_json_is_readable(tmp_path):
    path = tmp_path / "data.json"
    path.write_text('{"J": 2, "y": [28, 8]}')
    with pytest.raises(pc.InputError, match="layout of posteriordb") as raised:
        pc.read_draws(path)
    path.write_text(str(raised.value).partition("as in ")[2].removesuffix("."))
    assert pc.read_draws(path).posterior["mu"].values.tolist() == [[0.1, 0.2], [0.3, 0.4]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS"),
        ("\n<!DOCTYPE html>\n<p>1</p>\n", "web page"),
        ("#NEXUS\nbegin trees;\n 1 a,\n 2 b,\n", "NEXUS"),
    ],
)
def test_file_without_draws_is_rejected_by_its_type(tmp_path, content, cause):
    (tmp_path / "fit.nc").write_text(content)
    with pytest.raises(pc.InputError, match=cause):
        pc.read_draws(tmp_path / "fit.nc")

import pytest

import pymc_compat as pc
from pymc_compat.cli.bioassay_files import read_bioassays

DEFAULTS = dict.fromkeys(["dose", "events", "trials"])


def read_files(directory, *headers, **names):
    paths = [directory / f"{index}.csv" for index in range(len(headers))]
    for path, header in zip(paths, headers, strict=True):
        path.write_text(f"Simulated study,,,\n{header}\n0,50,2,4\n12.5,50,4,8\n40,50,11,22\n")
    return read_bioassays(paths, DEFAULTS | names)


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Dose (mg/kg/day),N,Incidence,Incidence (%)", {}),
        ("Concentration [% in diet],trials,Events,N", {}),
        ("Level (ppm),Animals,Adenoma,Carcinoma", {"dose": "level", "events": "adenoma"}),
    ],
)
def test_common_headers_are_recognized(tmp_path, header, names):
    (study,) = read_files(tmp_path, header, **names)
    assert study.to_numpy().tolist() == [[0, 2, 50], [12.5, 4, 50], [40, 11, 50]]


@pytest.mark.parametrize(
    ("headers", "names", "message"),
    [
        (["Dose,Size,Adenoma,Day"], {}, "--events NAME --trials NAME"),
        (["Dose,N,Incidence (male),Incidence (female)"], {}, "--events NAME"),
        (["Dose,N,Day,Incidence (%)"], {}, "--events NAME"),
        (["Dose,N,Day,Incidence (%)"], {"events": "Incidence (%)"}, "percentages"),
        (["Dose,N,Incidence,Day"], {"events": "N"}, "three different columns"),
        (["Dose (ppm),N,Events,Day", "Dose (mg/kg),N,Events,Day"], {}, "in ppm.*in mg/kg"),
    ],
)
def test_ambiguous_columns_are_refused(tmp_path, headers, names, message):
    with pytest.raises(pc.InputError, match=message):
        read_files(tmp_path, *headers, **names)

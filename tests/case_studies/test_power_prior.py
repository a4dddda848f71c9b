from case_studies.output import KEYS, load_published_values
from case_studies.runner import run_study


def test_all_of_table_4_1_is_within_its_error_of_the_exact_values(tmp_path, capsys):
    output = run_study("power_prior", tmp_path)
    computed = output.comparison().set_index(KEYS).sort_index().loc["4.1"]
    exact = load_published_values().loc["4.1", "exact"].astype(float)
    assert computed.index.equals(exact.index)
    assert ((computed["computed"] - exact).abs() <= 4 * computed["mcse"]).all()
    assert computed["mcse"].max() < 2.5
    assert "The joint column as printed is too negative" in capsys.readouterr().out
    assert len(list(output.directory.glob("figure_4_[12]*.png"))) == 5

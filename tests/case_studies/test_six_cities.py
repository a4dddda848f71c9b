from case_studies.output import KEYS, load_published_values
from case_studies.runner import run_study


def test_six_cities_agrees_with_a_laplace_fit(tmp_path):
    output = run_study("six_cities", tmp_path)
    cells = output.comparison().set_index(KEYS).sort_index()
    assert load_published_values().loc[["4.3", "4.4"]].index.isin(cells.index).all()
    for row, column, laplace in [
        ("data=cc,stat=mean", "beta0", -1.224),
        ("data=ac,stat=mean", "beta0", -1.314),
        ("data=cc,stat=mean", "beta1", 0.149),
        ("data=ac,stat=mean", "beta1", 0.149),
        ("data=cc,stat=sd", "beta1", 0.118),
        ("data=ac,stat=sd", "beta1", 0.118),
    ]:
        cell = cells.loc["4.3", row, column]
        # A mode and a mean differ by O(1 / n).
        assert abs(cell["computed"] - laplace) < 4 * cell["mcse"] + 0.003
    sampler = cells.loc["4.3 sampler", "computed"].unstack()
    assert sampler["largest R-hat"].max() <= 1.01
    assert not sampler["divergences"].any()
    assert (output.directory / "figure_4_3.png").is_file()

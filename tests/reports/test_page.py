import base64
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from arviz_base import from_dict
from arviz_base.labels import MapLabeller
from scipy import stats

import pymc_compat as pc

MARKUP = "<script>document.title='ran'</script>"
NAMES = [MARKUP, "cost_$a_1$", "温度", "a_very_long_name_" * 6]


@pytest.fixture(scope="module")
def fits():
    """A thousand simulated parameters, of which only theta[777] and those in NAMES conflict."""
    rng = np.random.default_rng(0)

    def simulate_fit(shift):
        theta = rng.normal(size=(2, 400, 996)) + 1.2 * shift * (np.arange(996) == 777)
        named = {name: (("chain", "draw"), rng.normal(shift, 1, (2, 400))) for name in NAMES}
        return xr.Dataset({"theta": (("chain", "draw", "unit"), theta)} | named)

    return {"reference": simulate_fit(0), "other": simulate_fit(8)}


@pytest.fixture(scope="module")
def page(fits, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "out.html"
    return pc.report(pc.summary(**fits), path, fits=fits, title=MARKUP).read_text(encoding="utf-8")


def render_findings(result, directory):
    text = pc.report(result, directory / "out.html").read_text(encoding="utf-8")
    return html.unescape(re.search(r'id="findings">(.*?)</section>', text, re.DOTALL)[1])


def inspect_in_chromium(page, width, directory):
    """Lay the page out in a frame of the given width, and return what a script sees of it."""
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    probe = """const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
        document.body.textContent = JSON.stringify({
          overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
          height: page.documentElement.scrollHeight,
          images: all('img').map(image => image.naturalWidth),
          rows: all('tbody th').map(cell => cell.textContent),
          scripts: page.scripts.length,
          requests: this.contentWindow.performance.getEntriesByType('resource').length,
          title: page.title,
          glossary: this.contentWindow.getComputedStyle(page.querySelector('dl')).display,
          opening: page.querySelector('p').textContent})"""
    frame = f'<iframe width={width} srcdoc="{html.escape(page)}" onload="{probe}"></iframe>'
    (directory / "frame.html").write_text(f"<meta charset=utf-8>{frame}", encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        chromium,
        *flags,
        f"--user-data-dir={directory}/profile",
        (directory / "frame.html").as_uri(),
    ]
    dumped = subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode()
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dumped, re.DOTALL)[1]))


@pytest.mark.parametrize("width", [360, 1280])
def test_a_thousand_parameters_stay_readable_in_a_browser(page, width, tmp_path):
    layout = inspect_in_chromium(page, width, tmp_path)
    assert "disagree on 5 of 1,000 parameters" in layout["opening"]
    assert set(layout["rows"][:5]) == {"theta[777]", *NAMES}
    assert len(layout["rows"]) == 1000
    assert layout["height"] < 6000
    assert (layout["overflow"], layout["scripts"], layout["requests"]) == (0, 0, 0)
    assert layout["title"] == MARKUP
    assert layout["glossary"] == ("grid" if width > 600 else "block")
    assert len(layout["images"]) == 2
    assert all(layout["images"])


def test_names_stay_text_in_the_plots(page):
    images = re.findall(r"base64,([^\"]+)", page)
    assert len(images) == 2
    for image in images:
        assert {"cost_$a_1$", "温度"} <= set(
            ElementTree.fromstring(base64.b64decode(image)).itertext()
        )


def test_the_page_ends_with_what_is_needed_to_repeat_it(tmp_path):
    for name, mean in (("a", 0), ("b", 1)):
        draws = np.random.default_rng(mean).normal(mean, size=500)
        np.savetxt(tmp_path / f"{name}.csv", draws, header=name, comments="")
    table = pc.summary(tmp_path / "a.csv", tmp_path / "b.csv", n_cells=4, rename={"b": "a"})
    text = pc.report(table, tmp_path / "out.html").read_text(encoding="utf-8")
    ending = html.unescape(text.partition('id="settings"')[2])
    for expected in ("b.csv", "<dt>n_cells</dt><dd>4<", "{'b': 'a'}", f"numpy {np.__version__}"):
        assert expected in ending
    assert text.index('id="findings"') < text.index("<table") < text.index("<img")
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("others", "sentences"),
    [
        ({"other": stats.norm(1, 1)}, ["show no conflict", "94.1%"]),
        ({"other": stats.norm(3, 1)}, ["disagree on x."]),
        (
            {"pooled": stats.norm(0, 0.5)},
            ["show no conflict", "a gain of information", "0.50 times"],
        ),
        ({"pooled": stats.norm(0, 2)}, ["could not be judged", "a negative gain", "Caution"]),
        ({"pooled": stats.norm(6, 1)}, ["disagree on x."]),
        ({}, ["describes one fit"]),
    ],
)
def test_the_finding_follows_the_numbers(others, sentences, tmp_path):
    findings = render_findings(pc.summary(stats.norm(0, 1), **others), tmp_path)
    assert [sentence for sentence in sentences if sentence not in findings] == []


def test_one_small_p_value_among_many_is_not_called_a_conflict(tmp_path):
    # The first parameter alone has p = 0.034.
    a, b = (stats.multivariate_normal([shift, 0, 0, 0]) for shift in (0, 3))
    assert "no conflict on the 4 parameters" in render_findings(pc.summary(a, b), tmp_path)


def test_a_joint_row_and_an_uncertain_gain_are_described(tmp_path):
    # The pooled fit is the reference again, so the true gain is zero.
    draws = {"t": np.random.default_rng(0).normal(size=(4, 500, 2))}
    findings = render_findings(pc.summary(draws, pooled=draws, joint=True), tmp_path)
    assert "For 2 parameters, the sign of the gain is uncertain" in findings
    assert "Taken together, the parameters (t" in findings


def test_a_report_on_studies_names_the_outlier(tmp_path):
    means = {"A": 0, "B": 0.5, "<C>": 6, "D": -0.5}
    studies = pc.compare_studies({name: stats.norm(mean, 1) for name, mean in means.items()})
    findings = render_findings(studies, tmp_path)
    assert "The 4 studies disagree" in findings
    assert "stands apart on x is <C>" in findings


def test_the_outlier_need_not_be_the_least_compatible_study(tmp_path):
    # Cochran's Q alone misses it, with p = 0.075.
    sites = {"A": (0.45, 0.1), "B": (0.4, 0.1), "C": (0.45, 0.1), "Odd": (0.1, 0.1)}
    sites["Tiny"] = (0.45, 2)
    studies = pc.compare_studies({name: stats.norm(*site) for name, site in sites.items()})
    assert studies.overall.loc["x", ["outlier", "least_compatible"]].tolist() == ["Odd", "Tiny"]
    assert "stands apart on x is Odd" in render_findings(studies, tmp_path)


def test_findings_from_too_few_draws_open_with_that(tmp_path):
    patients = [{"age": np.random.default_rng(seed).normal(60, 10, 80)} for seed in (0, 1)]
    findings = render_findings(pc.summary(*patients), tmp_path)
    assert findings.index("not the observations themselves") < findings.index("could not be judged")


@pytest.fixture(scope="module")
def table():
    return pc.summary(stats.norm(0, 1), stats.norm(1, 1))


def test_only_an_older_page_is_overwritten(tmp_path):
    content = "mu\n" + "\n".join(map(str, np.random.default_rng(0).normal(size=100)))
    for name in ("draws.html", "notes.txt", "old.html"):
        (tmp_path / name).write_text(content)
    result = pc.summary(tmp_path / "draws.html")
    for name, reason in (("draws.html", "an input"), ("notes.txt", "not an .html file")):
        with pytest.raises(pc.InputError, match=reason):
            pc.report(result, tmp_path / name)
        assert (tmp_path / name).read_text() == content
    assert pc.report(result, tmp_path / "old.html").read_bytes().startswith(b"<!doctype html>")


def test_a_failed_write_leaves_the_older_page(table, tmp_path, monkeypatch):
    def raise_disk_full(path, text, **_):
        path.write_bytes(text[:10].encode())
        raise OSError(28, "No space left on device")

    (tmp_path / "out.html").write_text("older")
    monkeypatch.setattr(type(tmp_path), "write_text", raise_disk_full)
    with pytest.raises(pc.InputError, match="No space"):
        pc.report(table, tmp_path / "out.html")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["older"]


def test_invalid_arguments_are_rejected(table, tmp_path):
    with pytest.raises(pc.InputError, match="no directory"):
        pc.report(table, tmp_path / "absent/out.html")
    with pytest.raises(pc.InputError, match="all its columns"):
        pc.report(table[["compat"]], tmp_path / "out.html")
    with pytest.raises(pc.InputError, match="keys reference, other"):
        pc.report(table, tmp_path / "out.html", fits={"a": stats.norm()})


def test_a_report_on_error_rates_says_which_rule_inflates_them(tmp_path):
    # Twenty patients at a rate of 0.3 cannot outweigh 45 of 100 in the past.
    with pm.Model() as pooled:
        rate = pm.Beta("rate", 1, 1)
        pm.Binomial("now", 20, rate, observed=7)
        pm.Binomial("before", 100, rate, observed=45)
    scenarios, claim = [{"rate": 0.3}, {"rate": 0.6}], "P(rate > 0.3) > 0.975"
    options = {"rules": {"none": 0, "<all>": 1}, "random_seed": 0, "progressbar": False}
    result = pc.operating_characteristics(
        pooled, "before", scenarios, claim, n_trials=50, **options
    )
    none, pooling = (
        line for line in render_findings(result, tmp_path).split("\n") if "rule" in line
    )
    assert ("nominal" in none, "above the nominal 2.5%" in pooling) == (False, True)
    assert f"power is {result.summary().loc[(1, 'none'), 'rejection_rate']:.1%}" in none


def test_a_report_on_studies_that_all_differ_names_no_outlier(tmp_path):
    means = (0, 10, -10, 20, 5, 60, -5, 15)
    findings = render_findings(
        pc.compare_studies(dict(enumerate(map(stats.norm, means)))), tmp_path
    )
    assert "heterogeneous" in findings
    assert "stands apart" not in findings


def test_a_report_on_fits_to_the_same_data_states_the_difference(tmp_path):
    table = pc.summary(stats.norm(0, 1), stats.norm(0, 0.2), same_data=True)
    findings = render_findings(table, tmp_path)
    assert "fits to the same data" in findings
    assert "the SD is 0.2 times the reference's for x" in findings
    assert [text for text in ("conflict", "shifted", "Caution") if text in findings] == []


def test_a_report_draws_no_verdict_from_a_divergent_fit(tmp_path):
    rng = np.random.default_rng(0)
    reference, other = rng.normal(size=(2, 4, 1000))
    statistics = {"diverging": rng.random((4, 1000)) < 0.3}
    divergent = from_dict({"posterior": {"x": other}, "sample_stats": statistics})
    table = pc.summary({"x": reference}, divergent, pooled=divergent)
    findings = render_findings(table, tmp_path)
    assert "a fit failed its checks" in findings
    assert [text for text in ("no conflict", "disagree", "gain") if text in findings] == []


def test_a_verdict_within_monte_carlo_error_is_reported_as_borderline(tmp_path):
    # Five parameters, of which the first has p = 0.01: the threshold of Holm's procedure.
    quantiles = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
    reference, other = np.random.default_rng(0).permuted(np.tile(quantiles, (2, 5, 1)), axis=-1)
    other[0] += np.sqrt(2) * stats.norm.isf(0.005)
    findings = render_findings(pc.summary(reference.T[None], other.T[None]), tmp_path)
    assert "borderline on x[0]" in findings
    assert re.search(r"p-value is 0\.0(09|10)\d* ±0\.00\d+ for x\[0\]", findings)
    assert [text for text in ("no conflict", "disagree") if text in findings] == []


def test_the_first_lines_state_the_assumption_that_inputs_are_draws(table, tmp_path):
    second_paragraph = render_findings(table, tmp_path).split("</p>")[1]
    assert "taken to be draws" in second_paragraph
    assert "independent data" in second_paragraph


def test_a_version_1_sweep_without_the_mcse_of_conflict_p_is_reported(tmp_path):
    sweep = pc.PowerSweep.from_netcdf(Path(__file__).parents[1] / "stored/v1/sweep.nc")
    assert "show no conflict on rate" in render_findings(sweep, tmp_path)


def test_a_report_accepts_named_fits_and_a_labeller(tmp_path):
    rng = np.random.default_rng(0)
    fits = {name: {"mu": rng.normal(size=(2, 400))} for name in ("North", "South")}
    table = pc.summary(fits, labeller=MapLabeller({"mu": "Mean"}))
    text = pc.report(table, tmp_path / "out.html", fits=fits).read_text(encoding="utf-8")
    assert "reference fit (North) and the other fit (South) show no conflict on Mean" in text
    assert "The posterior density under each fit" in text


def test_a_summary_with_no_rows_is_rejected(tmp_path):
    table = pc.summary(stats.norm(0, 1), stats.norm(1, 1))
    with pytest.raises(pc.InputError, match="no rows"):
        pc.report(table[table["conflict_p"] < 0.05], tmp_path / "out.html")

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pandas as pd
import pytest

import pymc_compat as pc
from pymc_compat.datasets import ecog

SYNTHETIC_FILE = b"""STUDY TRT FAILTIME FAILCENS SURVTIME SURVCENS AGE NODES1 SEX PERFORM BRESLOW
1690 2 1.5 2 2.5 1 50 3 1 0 .
"""


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    """Serve a synthetic file on the loopback interface, instead of the public copy."""
    file = tmp_path / "served.dat"
    file.write_bytes(SYNTHETIC_FILE)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(ecog, "URL", f"http://127.0.0.1:{server.server_port}/{file.name}")
        monkeypatch.setattr(ecog, "SHA256", hashlib.sha256(SYNTHETIC_FILE).hexdigest())
        monkeypatch.setattr(ecog.pooch, "os_cache", lambda _: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("PYMC_COMPAT_DATA", raising=False)
        yield file
        server.shutdown()


@pytest.mark.parametrize("trial", ["E1690", "E1684"])
def test_original_file_matches_its_recoded_copy(outside_data, served_file, monkeypatch, trial):
    monkeypatch.setenv("PYMC_COMPAT_DATA", str(outside_data))
    expected = pd.read_csv(outside_data / "melanoma" / f"{trial.lower()}.csv", dtype=float)
    pd.testing.assert_frame_equal(pc.datasets.melanoma(trial), expected)


def test_pinned_hash_is_that_of_the_original_file(outside_data):
    original = (outside_data / "melanoma" / ecog.FILE_NAME).read_bytes()
    assert hashlib.sha256(original).hexdigest() == ecog.SHA256


def test_download_is_cached(served_file):
    first = pc.datasets.melanoma()
    served_file.unlink()
    pd.testing.assert_frame_equal(pc.datasets.melanoma(), first)
    assert first.loc[0, ["ifn", "relapse", "death", "female"]].tolist() == [1, 1, 0, 0]


def test_altered_download_is_refused(served_file):
    served_file.write_bytes(SYNTHETIC_FILE.replace(b"50", b"51"))
    with pytest.raises(pc.InputError, match="did not match its hash"):
        pc.datasets.melanoma()


def test_failed_download_says_how_to_supply_the_file(served_file):
    served_file.unlink()
    with pytest.raises(pc.InputError, match=r"could not be downloaded.*PYMC_COMPAT_DATA"):
        pc.datasets.melanoma()


def test_wrong_path_file_or_trial_is_named(tmp_path):
    path = tmp_path / "other.dat"
    with pytest.raises(pc.InputError, match=r"other\.dat"):
        pc.datasets.melanoma(path=path)
    path.write_text("a b\n1 2\n")
    with pytest.raises(pc.InputError, match="STUDY"):
        pc.datasets.melanoma(path=path)
    with pytest.raises(pc.InputError, match="E1694"):
        pc.datasets.melanoma("E1694", path=path)

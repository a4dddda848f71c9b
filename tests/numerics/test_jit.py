import numba

from pymc_compat.numerics.jit import jit_releasing_gil


def increment(value):
    return value + 1


def test_function_is_cached_only_if_a_cache_directory_is_writable(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "cache").touch()  # No directory can be created at this path.
    assert jit_releasing_gil(increment)(1) == 2
    (tmp_path / "cache").unlink()
    assert jit_releasing_gil(increment)(1) == 2
    assert list(tmp_path.rglob("*.nbi"))

"""Atomic file writes."""

import pytest

import pymc_compat as pc
from pymc_compat.io.atomic_write import write_atomically


def test_failed_write_preserves_the_target_and_removes_the_temporary_file(tmp_path):
    def write_partially(path):
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("partial")
            raise OSError("disk full")

    (target := tmp_path / "result.txt").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_partially(target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_missing_directory_is_rejected(tmp_path):
    with (
        pytest.raises(pc.InputError, match="no directory"),
        write_atomically(tmp_path / "none" / "a.txt"),
    ):
        pass

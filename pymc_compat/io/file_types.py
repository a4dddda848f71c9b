"""Identify a file by its first bytes, decompress it, and reject the types that hold no draws."""

import bz2
import gzip
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

from pymc_compat.errors import InputError

type FileType = Literal["hdf5", "parquet", "feather", "workbook", "json", "text"]

_SIGNATURE_LENGTH = 512
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\(\xb5/\xfd": zstd.open,
}
_ZIP_SIGNATURE = b"PK\x03\x04"
# The members that identify a ZIP archive as an .xlsx, .xlsb or .ods workbook.
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_TYPE_BY_SIGNATURE: dict[bytes, FileType] = {
    rb"\x89HDF": "hdf5",
    rb"PAR1\x15": "parquet",
    rb"ARROW1\0": "feather",
    rb"\xd0\xcf\x11\xe0": "workbook",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"': "json",
}
_PICKLE_CAUSE = "it is a pickle, which could run code; save the fit with to_netcdf"
_R_OBJECT_CAUSE = (
    "it is an R object; save it with write.csv(posterior::as_draws_df(fit), 'draws.csv')"
)
_CAUSE_BY_SUFFIX = dict.fromkeys([".pkl", ".pickle"], _PICKLE_CAUSE) | dict.fromkeys(
    [".rds", ".rdata", ".rda"], _R_OBJECT_CAUSE
)
_CAUSE_BY_SIGNATURE = {
    rb"\Z": "it is empty",
    rb"\x80": _PICKLE_CAUSE,
    rb"version https://git-lfs": (
        "it is a Git LFS pointer, not the file that it points to; run git lfs pull"
    ),
    rb"(?i)\s*<(!doctype html|html)": "it is a web page; download the raw file",
    rb"(?i)#NEXUS": "it is a NEXUS file of trees or sequences; give the run's .p or .log file",
    rb"\x93NUMPY": "it holds NumPy arrays with unnamed axes; pass the result of numpy.load",
    rb"(?s).{257}ustar(\0|  \0)": "it is a tar archive; extract its files",
    rb"CDF[\x01\x02\x05]": "it is netCDF-3; save it with to_netcdf(engine='h5netcdf')",
}


def detect_file_type(path: Path) -> FileType:
    """Return the type of a file's decompressed content. Raise `InputError` if it has no reader."""
    if path.is_dir():
        raise InputError("it is a directory; give one file in it")
    if not path.is_file():
        path.stat()  # Raises the OSError of a missing file.
        raise InputError("it is not a regular file; save the draws to one first")
    if cause := _CAUSE_BY_SUFFIX.get(path.suffix.lower()):
        raise InputError(cause)
    with open_decompressed(path) as file:
        signature = file.read(_SIGNATURE_LENGTH)
    for pattern, cause in _CAUSE_BY_SIGNATURE.items():
        if re.match(pattern, signature):
            raise InputError(cause)
    if signature.startswith(_ZIP_SIGNATURE):
        return "workbook"
    matches = (name for pattern, name in _TYPE_BY_SIGNATURE.items() if re.match(pattern, signature))
    file_type: FileType = next(matches, "text")
    if file_type == "hdf5" and _read_signature(path) != signature:
        raise InputError("it is a compressed netCDF or HDF5 file; decompress it")
    return file_type


@contextmanager
def open_decompressed(path: Path) -> Iterator[IO[bytes]]:
    """Open a plain or compressed file, or the only member of a ZIP archive, in binary mode."""
    signature = _read_signature(path)
    openers = (opener for pattern, opener in _DECOMPRESSORS.items() if re.match(pattern, signature))
    opener = _open_zip_member if signature.startswith(_ZIP_SIGNATURE) else next(openers, None)
    if opener is None:
        with path.open("rb") as file:
            yield file
    else:
        with report_corruption(), opener(path) as file:
            yield file


@contextmanager
def report_corruption() -> Iterator[None]:
    """Convert a decoder's exceptions, whose types differ by library and codec, to `InputError`."""
    try:
        yield
    except InputError, MemoryError, UnicodeDecodeError:
        raise
    except Exception as error:
        detail = " ".join(str(error).split())[:200]
        raise InputError(f"it is corrupt or truncated ({detail}); save or copy it again") from None


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_SIGNATURE_LENGTH)


def _open_zip_member(path: Path) -> IO[bytes]:
    """Open the only member of an archive, or the archive itself if it is a workbook."""
    with zipfile.ZipFile(path) as archive:
        # macOS adds a directory of metadata to the archives that it creates.
        names = [name for name in archive.namelist() if not re.match(r"__MACOSX/|.*/$", name)]
        if _WORKBOOK_MEMBERS.intersection(names):
            return path.open("rb")
        if len(names) != 1 and not (names and all(name.endswith(".npy") for name in names)):
            raise InputError(f"it is an archive of {len(names)} files; extract them")
        return archive.open(names[0])

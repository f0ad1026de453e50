"""A data file's bytes, decompressed."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from itertools import chain
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile, ZipFile

from gdlab.data.limits import FREE_BYTES, MAX_BYTES, MAX_INFLATION
from gdlab.errors import InputError, did_you_mean

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# What decompressors and NumPy raise on damaged bytes. To zipfile, some look like a password.
DAMAGED = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    SyntaxError,
    TokenError,
    BadZipFile,
    lzma.LZMAError,
    zlib.error,
)
# Each name has its suffixes, and the bytes that such a file starts with.
OTHER_FORMATS: dict[str, tuple[tuple[str, ...], tuple[bytes, ...]]] = {
    "an old or binary Excel workbook": ((".xls", ".xlsb"), (b"\xd0\xcf\x11\xe0",)),
    "an OpenDocument spreadsheet": ((".ods",), ()),
    "a Numbers spreadsheet": ((".numbers",), ()),
    "a Word document": ((".doc", ".docx"), ()),
    "an SPSS file": ((".sav", ".zsav"), (b"$FL2", b"$FL3")),
    "a SAS file": ((".sas7bdat", ".xpt"), (b"HEADER RECORD*",)),
    "an R data file": ((".rds", ".rda", ".rdata"), (b"RDX2", b"RDX3")),
    "a MATLAB 7.3 file (save -v7 writes the other kind)": ((), (b"MATLAB 7.3",)),
    "an HDF5 file": ((".h5", ".hdf5"), (b"\x89HDF",)),
    "a Feather file": ((".feather", ".arrow"), (b"ARROW1",)),
    "a Python pickle": ((".pkl", ".pickle", ".joblib", ".pt"), (b"\x80\x04", b"\x80\x05")),
    "an SQLite database": ((), (b"SQLite format",)),
    "a PDF document": ((), (b"%PDF",)),
    "a picture": ((), (b"\x89PNG", b"\xff\xd8\xff")),
    "a zip archive": ((), (b"PK\x03\x04",)),
    "an archive": ((".tar", ".tgz", ".7z", ".rar", ".zst"), ()),
    "a compressed file whose name lacks .gz, .bz2 or .xz": ((), (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")),
}


def size_limit(stored: int) -> int:
    """The most bytes that a compressed file of this size may unpack to."""
    return min(MAX_BYTES, max(FREE_BYTES, MAX_INFLATION * stored))


def read_bytes(path: Path) -> bytes:
    try:
        size = path.stat().st_size
        if size > MAX_BYTES:
            raise InputError(f"{path.name} has {size:,} bytes; the limit is {MAX_BYTES:,}.")
        opener = OPENERS.get(path.suffix.lower())
        if opener is None and path.is_file():
            return path.read_bytes()
        pieces, room = [], size_limit(size)
        with (opener or open)(path, "rb") as stream:
            while room >= 0 and (piece := stream.read(2**24)):
                pieces.append(piece)
                room -= len(piece)
    except FileNotFoundError:
        hint = did_you_mean(path.name, (each.name for each in path.parent.glob("*")))
        raise InputError(f"there is no file {path}.{hint}") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if room < 0:
        raise InputError(f"{path.name} unpacks to over {size_limit(size):,} bytes, the limit.")
    return b"".join(pieces)


def zip_members(content: bytes, path: Path) -> list[str]:
    """The names in an archive, as .npz and .xlsx files are, if it is small enough to unpack."""
    try:
        with ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
    except DAMAGED as error:
        raise InputError(f"{path.name} is a damaged archive: {error}") from None
    size = sum(member.file_size for member in members)
    if size > size_limit(len(content)):
        raise InputError(f"{path.name} unpacks to {size:,} bytes, which is past the limit.")
    return [member.filename for member in members]


def refuse_other_formats(content: bytes, path: Path) -> None:
    """Names the format of a file that is not text, by its suffix or else by its first bytes."""
    by_suffix = (name for name, (ends, _) in OTHER_FORMATS.items() if path.suffix.lower() in ends)
    by_start = (name for name, (_, starts) in OTHER_FORMATS.items() if content.startswith(starts))
    if name := next(chain(by_suffix, by_start), None):
        raise InputError(
            f"{path.name} is {name}, which gdlab does not read. Get the table out of it as CSV, "
            ".xlsx, Parquet or .npz."
        )


def as_text(content: bytes, path: Path) -> bytes:
    """UTF-8 without a byte-order mark, in which every line ends with a line feed."""
    original = content
    if b"\r" in content and re.search(rb"\r[^\n]", content):
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        content = content if content.isascii() else content.decode("utf-8-sig").encode()
        bad = content.find(b"\0")
    except UnicodeDecodeError as error:
        bad = error.start
    if bad >= 0:
        refuse_other_formats(original, path)
        line = content.count(b"\n", 0, bad) + 1
        advice = 'Save it as UTF-8 (in Excel, as "CSV UTF-8").'
        raise InputError(f"{path.name}, line {line}: this is not UTF-8 text. {advice}")
    if not content or content.isspace():
        raise InputError(f"{path.name} is empty.")
    return content if content.endswith(b"\n") else content + b"\n"

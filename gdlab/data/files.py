"""A data file's bytes, decompressed."""

import bz2
import gzip
import lzma
import re
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

from gdlab.data.limits import FREE_BYTES, MAX_BYTES, MAX_INFLATION
from gdlab.errors import InputError, did_you_mean

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# What decompressors and NumPy raise on damaged bytes. To zipfile, some look like a password.
DAMAGED = (
    OSError, EOFError, ValueError, RuntimeError, SyntaxError, TokenError, BadZipFile,
    lzma.LZMAError, zlib.error,
)  # fmt: skip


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


def as_text(content: bytes, path: Path) -> bytes:
    """UTF-8 without a byte-order mark, in which every line ends with a line feed."""
    if b"\r" in content and re.search(rb"\r[^\n]", content):
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        content = content if content.isascii() else content.decode("utf-8-sig").encode()
        bad = content.find(b"\0")
    except UnicodeDecodeError as error:
        bad = error.start
    if bad >= 0:
        line = content.count(b"\n", 0, bad) + 1
        advice = 'Save it as UTF-8 (in Excel, as "CSV UTF-8").'
        raise InputError(f"{path.name}, line {line}: this is not UTF-8 text. {advice}")
    if not content or content.isspace():
        raise InputError(f"{path.name} is empty.")
    return content if content.endswith(b"\n") else content + b"\n"

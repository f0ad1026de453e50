"""LIBSVM text: a label, then index:value pairs, on each line."""

import math
import re
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from gdlab.data.limits import MAX_WIDTH
from gdlab.data.readers.arrays import Arrays
from gdlab.errors import InputError

BLOCK_BYTES = 2**19  # the temporaries of a block stay in the cache
NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
LINE = re.compile(rb"\s*([^\s:,;]+\s+)?(\d+|qid):[^\s:;]+(?<!,)(\s|$)")
COLON, NEWLINE, BLANK = b":\n "


def is_libsvm(text: bytes, expected: bool = False) -> bool:
    """Whether most of the first lines that hold more than a label go on with index:value."""
    lines = [line.partition(b"#")[0].strip() for line in text[: 2**18].split(b"\n", 500)[:500]]
    telling = [line for line in lines if line and not NUMBER.fullmatch(line)]
    matching = sum(bool(LINE.match(line)) for line in telling)
    return 2 * matching >= len(telling) if telling else expected


def read_libsvm(
    text: bytes, origin: str, width: int | None = None, base: int | None = None
) -> Arrays:
    """A second file is given the `width` and index `base` of its training file."""
    for mark, pattern in ((b"#", rb"#[^\n]*"), (b"q", rb"qid:\d+")):
        if mark in text:
            text = re.sub(pattern, b"", text)
    parts, line = [], 1
    for block in _blocks(text):
        try:
            parts.append(_parse(block, line))
        except ValueError:
            raise InputError(f"{origin}, {_first_fault(block, line)}") from None
        line += block.count(b"\n")
    labels, lines, counts, indices, values = map(np.concatenate, zip(*parts, strict=True))
    starts = np.concatenate([[0], np.cumsum(counts)]).astype(
        sparse.get_index_dtype(maxval=len(text))
    )

    def line_of(entry: int) -> str:
        return f"{origin}, line {lines[np.searchsorted(starts, entry, 'right') - 1]}"

    has_zero = len(indices) > 0 and indices.min() == 0
    if base == 1 and has_zero:
        place = line_of(int(indices.argmin()))
        raise InputError(f"{place}: index 0, but the training file counts its features from 1.")
    base = int(not has_zero) if base is None else base
    seen = int(indices.max(initial=base)) + 1 - base
    X = sparse.csr_array((values, indices - base, starts), (len(labels), max(seen, width or 0)))
    if not X.has_canonical_format:
        X.sort_indices()
        twice = np.setdiff1d(np.flatnonzero(np.diff(X.indices) == 0) + 1, starts)
        if len(twice):
            raise InputError(
                f"{line_of(twice[0])}: index {X.indices[twice[0]] + base} is repeated."
            )
    notes: tuple[str, ...] = ()
    if width is not None and seen > width:
        X = X[:, :width]
        notes = (f"Left out indices of {origin} above {width - 1 + base}, as training has none.",)
    written = None if np.isnan(labels).all() else labels
    return Arrays(X, written, origin, index_base=base, lines=lines, notes=notes)


def _blocks(text: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(text):
        end = text.find(b"\n", start + BLOCK_BYTES) + 1 or len(text)
        yield text[start:end]
        start = end


def _parse(block: bytes, first_line: int) -> tuple[np.ndarray, ...]:
    """Each row's label, line and number of pairs; each pair's index and value."""
    import pyarrow as pa

    raw = np.frombuffer(b"\n" + block, np.uint8)
    inside = (raw > BLANK) & (raw != COLON)
    edges = np.flatnonzero(inside[1:] != inside[:-1]) + 1
    starts, ends = edges[::2], edges[1::2]
    offsets = np.concatenate([[0], np.cumsum(ends - starts)])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(raw[inside])]
    tokens = pa.Array.from_buffers(pa.large_string(), len(starts), buffers).cast(pa.float64())
    numbers = np.frombuffer(tokens.buffers()[1], np.float64, len(starts))

    is_index, is_value = raw[ends] == COLON, raw[starts - 1] == COLON
    bounds = np.searchsorted(starts, np.flatnonzero(raw == NEWLINE))
    lines = np.flatnonzero(np.diff(bounds))
    firsts = bounds[lines]
    labelled = ~is_index[firsts]
    pairs = np.flatnonzero(is_index)
    indices = numbers[pairs]
    if not (
        len(pairs) == block.count(b":") == np.count_nonzero(is_value & ~is_index)
        and 2 * len(pairs) + np.count_nonzero(labelled) == len(starts)
        and np.isfinite(numbers).all()
        and ((indices >= 0) & (indices <= MAX_WIDTH) & (indices == np.floor(indices))).all()
    ):
        raise ValueError
    labels = np.where(labelled, numbers[firsts], np.nan)
    counts = np.diff(bounds)[lines] // 2
    return labels, lines + first_line, counts, indices.astype(np.int32), numbers[pairs + 1]


def _first_fault(block: bytes, first_line: int) -> str:
    for line, text in enumerate(block.split(b"\n"), first_line):
        for position, token in enumerate(text.split()):
            index, colon, value = token.partition(b":")
            if not colon:
                fault = "is not index:value" if position else _number_fault(token, "label")
            elif not index.isdigit():
                fault = "needs a whole number from 0 as its index"
            elif float(index) > MAX_WIDTH:
                fault = f"has an index above the limit of {MAX_WIDTH:,}"
            else:
                fault = _number_fault(value, "value")
            if fault:
                return f"line {line}: {token.decode()[:40]!r} {fault}."
    return f"from line {first_line}: this is not LIBSVM text."


def _number_fault(token: bytes, role: str) -> str:
    finite = NUMBER.fullmatch(token) and math.isfinite(float(token))
    return "" if finite else f"needs a finite number as its {role}"

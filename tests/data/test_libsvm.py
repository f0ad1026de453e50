import bz2
import gzip
import lzma
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdlab import InputError
from gdlab.data.loading import load
from gdlab.data.readers import files, libsvm
from gdlab.data.spec import DataSpec

PACK = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


@given(
    seed=st.integers(0, 1000),
    base=st.sampled_from([0, 1]),
    gap=st.sampled_from([" ", "\t", "  "]),
    end=st.sampled_from(["\n", "\r\n", " \n\n", " # a: note\n"]),
    start=st.sampled_from(["", "\ufeff", "# made by hand\n"]),
    suffix=st.sampled_from(list(PACK)),
    block=st.sampled_from([20, 2**19]),
)
def test_every_form_reads_the_same(write, seed, base, gap, end, start, suffix, block):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(8, 5)) * (rng.random((8, 5)) < 0.3) * 10.0 ** rng.integers(-9, 9)
    X[3, [0, -1]] = 1
    y = rng.permutation(8) % 2
    lines = [
        gap.join([f"{2 * label - 1:+}", *(f"{j + base}:{row[j]}" for j in order if row[j])])
        for row, label, order in zip(X, y, rng.permuted([range(5)] * 8, axis=1), strict=True)
    ]
    path = write(PACK[suffix]((start + end.join(lines)).encode()), "set" + suffix)
    with mock.patch.object(libsvm, "BLOCK_BYTES", block):
        rows = load(DataSpec(path=path)).split().train
    np.testing.assert_array_equal(rows.X.toarray(), X)
    np.testing.assert_array_equal(rows.y, y)


@pytest.mark.parametrize(
    "line",
    [
        *("1 2:nan", "1 2:", "1 :3", "1 2:1:3", "1 2", "1 2:1 3", "x 2:1", "1 -2:1", "1 2.5:1"),
        *("1 2:1 2:3", "1 2: 3", "1 99999999999:1", "nan 1:1", "2:1", "1 2:1e999", "1 2:1,5"),
    ],
)
def test_bad_line_is_reported_by_number(read, line):
    with pytest.raises(InputError, match="line 4"):
        read(f"1 1:1\n\n-1 2:1\n{line}\n1 1:2\n")


@pytest.mark.parametrize(
    ("train", "test", "expected"),
    [
        ("1 0:1 2:1\n0 1:1\n", "1 1:5\n", [0, 5, 0]),
        ("1 1:1 3:1\n0 2:1\n", "1 1:5\n", [5, 0, 0]),
        ("1 1:1 3:1\n0 2:1\n", "1 3:5 9:1\n", [0, 0, 5]),
        ("1 1:1 3:1\n0 2:1\n", "1\n0\n", [0, 0, 0]),
    ],
)
def test_test_file_takes_the_training_columns(read, write, train, test, expected):
    assert read(train, test=write(test, "t")).split().test.X.toarray()[0].tolist() == expected


def test_index_zero_after_training_from_one(read, write):
    with pytest.raises(InputError, match="line 2: index 0") as caught:
        read("1 1:1\n0 2:1\n", test=write("1 1:1\n0 0:1\n", "t"))
    assert caught.value.key == "data.test"


def test_cut_off_and_oversized_archives(write, monkeypatch):
    packed = gzip.compress(b"1 1:1\n0 1:2\n" * 100_000)
    with pytest.raises(InputError, match="cannot be read"):
        load(DataSpec(path=write(packed[:-20], "cut.gz")))
    monkeypatch.setattr(files, "FREE_BYTES", 1000)
    with pytest.raises(InputError, match="the limit"):
        load(DataSpec(path=write(packed, "bomb.gz")))


def test_heavy_libraries_stay_unimported(write):
    path = write("1 1:1\n0 2:1\n", "set")
    script = f"""
import sys
from gdlab.data.loading import DataSpec
from gdlab.data.loading import load
from gdlab.data.generators import logistic
for spec in DataSpec({str(path)!r}), DataSpec(name="digits"), DataSpec(generator=logistic):
    load(spec).split()
print(sorted({{"jax", "pandas", "sklearn"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"

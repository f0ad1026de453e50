import contextlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdlab import InputError
from gdlab.data.readers import delimited

WORDS = ["north", "south east", "a, b", "Zürich", 'the "west"']


@st.composite
def saved_tables(draw):
    """A table's text in one of many forms, the keys to read it with, and what it holds."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n, d = draw(st.integers(12, 30)), draw(st.integers(1, 3))
    X = rng.normal(0, 100, (n, d)).round(draw(st.sampled_from([1, 2, 4, 12])))
    y, level = rng.permutation(n) % 2, rng.permutation(n) % 3
    levels = sorted(draw(st.permutations(WORDS))[:3], key=str.casefold)
    labels = draw(st.sampled_from([("0", "1"), ("-1", "+1"), ("no", "yes"), ("FALSE", "TRUE")]))
    separator = draw(st.sampled_from([",", ";", "\t", "|", " ", "   "]))
    aligned = separator.startswith(" ")
    comma, quote_all, header, pad, counter, recase = (draw(st.booleans()) for _ in range(6))

    def cell(text):
        if quote_all or '"' in text or separator[0] in text:
            text = '"' + text.replace('"', '""') + '"'
        return " " * (pad and not aligned) + text

    rows = [
        [
            *(repr(value).replace(".", "," if comma else ".") for value in X[i].tolist()),
            levels[level[i]],
            labels[y[i]].swapcase() if recase and i % 3 == 0 else labels[y[i]],
        ]
        for i in range(n)
    ]
    if counter:
        rows = [[str(i), *row] for i, row in enumerate(rows)]
    if header:
        names = [*"abc"[:d], "region", "OUTCOME" if recase else "outcome"]
        rows.insert(0, ["rownames" if aligned else ""] * counter + names)
    trailing = draw(st.sampled_from([0, 0.3, 1]))
    lines = [separator.join(map(cell, row)) + separator * (rng.random() < trailing) for row in rows]
    for empty in draw(st.lists(st.sampled_from(["", "  ", separator * (d + 1)]), max_size=2)):
        lines.insert(rng.integers(len(lines) + 1), empty)
    titles = draw(st.sampled_from([[], ["Survey"], ["Survey", ""], ["Survey" + separator * d]]))
    end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    text = draw(st.sampled_from(["", "\ufeff"])) + end.join(titles + lines)
    label = draw(st.sampled_from(["outcome", -1])) if header else -1
    expected = np.column_stack([X, level == 1, level == 2])
    return text + draw(st.sampled_from(["", end])), label, expected, y


@settings(max_examples=200)
@given(saved_tables(), st.sampled_from([100, delimited.HEAD_BYTES]))
def test_every_form_reads_the_same(read, saved, head_bytes):
    text, label, X, y = saved
    with mock.patch.object(delimited, "HEAD_BYTES", head_bytes):
        rows = read(text, label=label).split().train
    np.testing.assert_array_equal(rows.X, X)
    np.testing.assert_array_equal(rows.y, y)


@settings(max_examples=150)
@given(saved_tables(), st.data())
def test_damaged_files_are_read_or_refused(read, saved, data):
    text, label, _, _ = saved
    at = data.draw(st.integers(0, len(text)))
    damage = data.draw(st.text('",;\n\t #x1.:\0', max_size=3))
    text = text[:at] + damage + text[at + data.draw(st.sampled_from([0, 1, 9, 9999])) :]
    with contextlib.suppress(InputError):
        assert np.isfinite(read(text, label=label).split().train.X).all()


@pytest.mark.parametrize(
    "text",
    [
        '"a" "b" "y"\n"1" 1.5 1200 0\n"2" -2.5 7 1\n"3" 4 30 1\n',
        "# a b y\n1.5 1200 0\n-2.5 7 1\n4 30 1\n",
        "sep=;\na;b;y\n1,5;1.200;0\n-2,5;7;1\n4;30;1\n",
        'a,b,y\n1.5,"1,200",0\n−2.5,7,1\n4,30,1\n',
        "a,b,y\n$1.5,1 200,0\n-$2.5,7,1\n$4,30,1\n",
        ",,,\n,a,b,y\n,1.5,1200,0\n,-2.5,7,1\n,4,30,1\n",
        "Results for y,2024\n\na,b,y\n1.5,1200,0\n# checked\n-2.5,7,1\n4,30,1\n",
        "Unnamed: 0,id,name,a,b,y\n7,31,Al,1.5,1200,0\n2,17,Bo,-2.5,7,1\n5,99,Cy,4,30,1\n",
        'a,b,y,"a\nnote"\n1.5,1200,0,"two\nlines"\n-2.5,7,1,x\n4,30,1,z\n',
        "a,b,y,when,notes\n1.5,1200,0,2020-01-01,\n-2.5,7,1,2020-01-01,\n4,30,1,2021-03-04,\n",
        "a  b  y  full name\n1.5  1200  0  Al B C\n-2.5  7  1  Bo\n4  30  1  Cy D\n",
    ],
)
def test_particular_forms(read, text):
    dataset = read(text, label="y")
    assert dataset.features == ("a", "b")
    assert dataset.split().train.X.tolist() == [[1.5, 1200], [-2.5, 7], [4, 30]]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("a,y\n1,0\n\n2x,1\n3,1\n", {}, r"line 4: '2x' in column 'a'.*data.categorical"),
        ("a,y\nx,0\n2,1\n3,1\n", {}, r"line 2: 'x'"),
        ("a,y\n5%,0\n7%,1\n5%,1\n", {}, r"line 2: '5%'"),
        ("a,y\n1,0\n?,1\n3,1\n", {}, r"line 3: 'a' is empty.*data.missing"),
        ("a,y\n1,0\n2,\n3,1\n", {}, r"line 3: the label is empty.*data.missing"),
        ("a,y\n1,0\ninf,1\n", {"missing": "drop"}, r"line 3: 'a' is infinite"),
        ("a;y\n1,234;0\n2;1\n", {}, r"line 2: '1,234'.*data.decimal"),
        ("a;y\n1.234;0\n2;1\n", {}, r"line 2: '1.234'.*data.decimal"),
        ("a;y\n1,5;0\n2,5;1\n3.5;1\n", {}, r"line 4: '3.5'.*data.decimal"),
        ("a,b,y\n1,2,0\n1,5,2,1\n3,4,1\n", {}, r"line 3 has 4 cells"),
        ("a,b,y,\n1,2,0,\n1,5,2,1,\n3,4,1,\n", {}, r"line 3 has more cells"),
        ("a,b,y\n1,2,0\n3,4,1\n5,1", {"missing": "mean"}, r"line 4 has 2 cells"),
        ('y,a,b\n0,1,u\n1,2,v\n0,3,"u\n1,4,v\n', {}, r"line 4: a quote is not closed"),
        ('a,b,y\n1,"u\nv",0\nx,w,1\n2,w,1\n', {}, r"line 4: 'x'"),
        ("g,a,y\nu,1,0\nu,2,1\nv,3,1\nTotal,6,2\n", {}, r"line 5: 'Total'"),
        ("a,a,y\n1,2,0\n3,4,1\n", {}, r"2 columns named 'a'"),
        ("a,yy\n1,0\n2,1\n", {}, r"Did you mean 'yy'"),
        ("a,y\n1,0\n2,1\n", {"label": None}, r"data.label"),
        ("a,y\n1,0\n2,1\n", {"label": 2}, r"columns 0 to 1"),
        ("a,y\n1,0\n2,1\n", {"features": ("a", "y")}, r"label cannot be a feature"),
        ("a,y\n1,1\n2,1\n", {}, r"only one class"),
        ("a,y\n1,1\n2,1\n?,0\n", {"missing": "drop"}, r"only one class"),
        ("a,y\n", {}, r"no rows"),
        ("\n \n", {}, r"is empty"),
        ("0,1,2\n5,6,0\n7,8,1\n", {"label": -1}, r"line 1.*data.header"),
        ("1,x,0\n5,6,0\n7,8,1\n9,9,1\n", {"label": -1}, r"line 1.*data.header"),
        ("a,y\né,0\n".encode("latin-1"), {}, r"line 2.*UTF-8"),
        ("a,y\n1,0\n".encode("utf-16"), {}, r"UTF-8"),
    ],
)
def test_refusals_name_the_cause(read, text, keys, message):
    with pytest.raises(InputError, match=message):
        read(text, **{"label": "y", **keys})


@pytest.mark.parametrize(
    ("text", "keys", "first"),
    [
        ("a;y\n1,234;0\n2;1\n", {"decimal": ","}, [1.234]),
        ("a;y\n1,234;0\n2;1\n", {"decimal": "."}, [1234]),
        ("0,1,2\n5,6,0\n7,8,1\n", {"header": True}, [5, 6]),
        ("0,1,2\n5,6,0\n7,8,0\n", {"header": False}, [0, 1]),
        ("a~y\n3~0\n2~1\n", {"separator": "~"}, [3]),
        ("2019,2020,y\n5,6,0\n7,8,1\n", {"label": "y"}, [5, 6]),
        ("?,?,0\n5,6,0\n7,8,1\n", {"missing": "mean"}, [6, 7]),
        ("u,p,y\nv,p,n\nu,q,n\nv,q,y\nu,p,y\nu,p,n\n", {}, [0, 0]),
        ("g,h,k\nv,p,n\nu,q,n\nv,q,y\nu,p,y\nu,p,n\n", {}, [1, 0]),
        ("110,9 north no\n48,13 south yes\n2,5 north no\n", {}, [110.9, 0]),
        ("u,,,no\nv,1,2,yes\nu,3,4,no\nv,2,3,yes\n", {"missing": "mean"}, [0, 2, 3]),
        ("A title of many words\na b y\n5 6 0\n7 8 1\n", {}, [5, 6]),
        ("dose,y\n1,0\n2,0\n3,1\n4,1\n", {}, [1]),
        ("id,a,y\n8,5,0\n2,6,0\n3,7,1\n", {"features": ("a", "ID")}, [5, 8]),
        ("g,y\naa,0\nAa,1\nAA,1\naa,0\n", {}, [0, 1]),
    ],
)
def test_first_row(read, text, keys, first):
    assert read(text, **{"label": -1, **keys}).split().train.X[0].tolist() == first


def test_spellings_of_a_level_are_one_level(read):
    text = "g,y\nCafé,0\ncafe\u0301,1\n CAFÉ. ,1\nbar,0\nCafé,0\nbar,1\n"
    dataset = read(text, label="y")
    assert dataset.features == ("g=Café",)
    assert dataset.split().train.X[:, 0].tolist() == [1, 1, 1, 0, 1, 0]


def test_levels_of_dropped_rows_leave_no_column(read):
    text = "g,a,y\nu,?,0\nv,1,0\nw,2,1\nv,3,1\nz,4,2\n"
    dataset = read(text, label="y", missing="drop", classes=(0, 1))
    assert dataset.features == ("g=w", "a")
    assert dataset.split().train.X.tolist() == [[0, 1], [1, 2], [0, 3]]


@pytest.mark.parametrize(("late", "value"), [("2.6", 2.6), (" NA", None), ("x", "line 40002")])
def test_late_cell_in_a_long_file(read, late, value):
    text = "a,y\n" + "7,0\n8,1\n" * 20_000 + f"{late},1\n"
    if isinstance(value, str):
        with pytest.raises(InputError, match=value):
            read(text, label="y")
    else:
        assert read(text, label="y", missing="drop").split().train.X[-1, 0] == (value or 8)


def test_many_levels_are_stored_sparse(read):
    level = np.arange(20_000) % 1000
    text = "g,a,y\n" + "".join(f"g{g:03},{g % 7},{g % 2}\n" for g in level) + ",1,1\n"
    X = read(text, label="y", missing="mean").split().train.X
    assert X.shape == (20_001, 1000) and X.nnz < 42_000
    np.testing.assert_array_equal(X[:-1, :999] @ np.arange(1, 1000), level)
    np.testing.assert_allclose(X[[20_000], :999].toarray(), 1 / 1000)


@pytest.mark.parametrize("name", ["Student number", "roll_no", "Matrikel-Nr.", "OrderKey", "code"])
def test_unique_whole_numbers_under_an_identifiers_name_are_no_feature(read, name):
    text = f"x,{name},y\n1.5,22201,0\n2.5,19004,1\n0.5,{{}},1\n"
    assert read(text.format(31877), label="y").features == ("x",)
    assert read(text.format(22201), label="y").features == ("x", name)


@pytest.mark.parametrize("cell", ["¥1200", "$ 1200", "1200 £", "1’200", "1\xa0200", "1\u202f200"])
def test_a_formatted_number_in_the_first_row_is_no_header(read, cell):
    rows = read(f"{cell},0\n5,1\n7,0\n9,1\n", label=-1).split().train
    assert rows.X[:, 0].tolist() == [1200, 5, 7, 9]

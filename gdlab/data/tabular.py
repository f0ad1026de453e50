"""From a table to a matrix: which columns are features, and their one-hot levels."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from gdlab import words
from gdlab.data import numeric_labels, spellings
from gdlab.data.columns import Names, fold
from gdlab.data.labels import MANY
from gdlab.data.limits import MAX_CELLS, MAX_LEVELS
from gdlab.data.readers import cells
from gdlab.data.readers.arrays import Arrays
from gdlab.data.readers.frames import from_matrix
from gdlab.data.readers.table import Table
from gdlab.data.rows import Matrix
from gdlab.data.schema import Extract, Schema, check_labelled_once, choose_inputs, labels_beside
from gdlab.data.spec import DataSpec, Label
from gdlab.data.transforms import BLOCK_CELLS
from gdlab.errors import InputError

WRITERS_INDEX = re.compile(r"unnamed: ?0(\.\d+)?|row[._ ]?names?|\.\.\.1|x\.\d|level_0")
IDENTIFIER = re.compile(
    r"(?i:index|idx|(.*[_ .])?id|obs|row|n[or]\.?|#|row[_ ]?(id|num.*))|.*[a-z]I[Dd]"
    r"|(?i:(.*[-_ .])?(n[or]\.?|code|key)|.*number)|.*[a-z](N[or]|Code|Key)"
)
MOST_LISTED = 12
DENSE_CELLS = 2**24  # past this, a matrix that is mostly one-hot columns is built sparse


def as_table(source: Arrays | Table) -> Table:
    if isinstance(source, Table):
        return source
    if source.X.shape[0] * source.X.shape[1] > MAX_CELLS // 10 and sparse.issparse(source.X):
        raise InputError(f"{source.origin} is too large to treat as a table.", "data.categorical")
    X = source.X if isinstance(source.X, np.ndarray) else source.X.toarray()
    names = source.names if source.index_base else source.given_names
    table = from_matrix(X, source.origin, source.labels, names)
    table.locate, table.notes = source.locate, source.notes
    return table


def fit_table(source: Arrays | Table, spec: DataSpec) -> tuple[Table, Schema, list[str]]:
    table = as_table(source)
    names = Names(table.names, table.origin)
    if spec.label is None and table.labels is None:
        raise InputError(
            f"{table.origin} is a table, so data.label must give its label column, by name or by "
            f"position (-1 is the last). Its columns: {words.listed(table.names, MOST_LISTED)}.",
            "data.label",
        )
    check_labelled_once(table, spec)
    label = None if spec.label is None else names.position(spec.label, "data.label")
    weight, candidates = choose_inputs(names, spec, label)
    categorical = set(names.positions(spec.categorical, "data.categorical"))
    inputs, levels, notes = [], {}, []
    for j in candidates:
        name, asked = table.names[j], spec.features is not None or j in categorical
        is_number = j not in categorical and table.holds_numbers(j)
        reason = None if asked else why_unfit(table, j, is_number, len(candidates) == 1)
        if reason:
            notes.append(f"Left out column {name or j!r}: {reason}. data.features can name it.")
            continue
        names.get(name)  # refuses a name that two columns have
        inputs.append(j)
        if not is_number:
            levels[name] = _fit_levels(table, j, notes)
    if levels:
        shown = [f"{name} (against {each[0]})" for name, each in levels.items()]
        notes.append(f"One-hot columns: {words.listed(shown, MOST_LISTED)}.")
    base = source.index_base if isinstance(source, Arrays) else None
    schema = Schema(
        len(table.names), table.given_names, base, inputs, levels, label, weight, table.verbatim
    )
    if not schema.features():
        raise InputError(" ".join([f"{table.origin} has no column to use as a feature.", *notes]))
    return table, schema, notes


def why_unfit(table: Table, j: int, is_number: bool, alone: bool = False) -> str | None:
    """Why a column is no feature unless it is asked for."""
    name, sample = table.names[j], table.sample(j)
    if not len(sample):
        return "it is empty"
    if (j == 0 and not name) or WRITERS_INDEX.fullmatch(fold(name)):
        return "it holds row names"
    if not is_number:
        if table.is_text(j) and 2 * cells.count(sample, cells.DATE) > len(sample):
            return "it holds dates"
        if _mostly_different(sample):
            # A sample can be all different though each value has many rows.
            column = cells.clean(table.columns[j]) if table.is_text(j) else table.columns[j]
            if _mostly_different(column.drop_null()):
                return "its values are names, different in most rows"
        return None
    named = IDENTIFIER.fullmatch(name) is not None
    if alone or not (named or (j == 0 and (table.separator or name == "X"))):
        return None
    if len(sample.unique()) < len(sample) or len(table) < 3:
        return None
    values = table.numbers(j)
    if named and (values % 1 == 0).all():
        return "it numbers the rows"
    counts = values[0] in (0, 1) and (np.diff(values) == 1).all()
    # A short run of 1, 2, 3 under a name of its own is more likely a dose or a day.
    unnamed = name == "X" or not table.given_names
    return "it numbers the rows" if counts and len(table) > (3 if unnamed else MANY) else None


def _mostly_different(column: Any) -> bool:
    kinds = len(column.unique())
    return kinds == len(column) > 2 or (kinds > MANY and 2 * kinds > len(column))


def _fit_levels(table: Table, j: int, notes: list[str]) -> list[Any]:
    column, name = table.coded(j), table.names[j]
    levels = spellings.in_order(column)
    if not 0 < len(levels) <= MAX_LEVELS:
        problem = f"column {name!r} has {len(levels):,} levels; it needs 1 to {MAX_LEVELS:,}."
        raise InputError(f"{problem} Leave it out with data.features.")
    notes += spellings.remarks(column, f"column {name!r}")
    if spellings.are_like_regions(levels) and "NA" in set(table.written(j).values) - set(levels):
        notes.append(f'In column {name!r}, NA is taken for missing. As a level, write it "NA".')
    return levels


def extract_table(
    source: Arrays | Table, schema: Schema, known: Sequence[Label], weighted: bool
) -> Extract:
    table = as_table(source)
    where = _match_columns(table, schema)

    def block(j: int, name: str) -> tuple[np.ndarray, int | None]:
        if name not in schema.levels:
            return table.numbers(where[j]), None
        levels = schema.levels[name]
        worded = table.is_text(where[j]) and isinstance(levels[0], str)
        exact = schema.verbatim and table.verbatim and worded
        return _level_numbers(table, where[j], levels, exact), len(levels) - 1

    blocks = list(map(block, schema.input_positions, schema.input_names))
    if schema.label not in where:
        labels = labels_beside(table.labels, schema, known)
    elif schema.numeric_labels:
        labels = numeric_labels.of_column(table, where[schema.label])
    else:
        labels = table.coded(where[schema.label], known)
    weights = table.numbers(where[schema.weight]) if weighted and schema.weight in where else None
    return Extract(_assemble(blocks, len(table)), labels, weights)


def _match_columns(table: Table, schema: Schema) -> dict[Any, int]:
    """Where the training data's columns are in this table: by name, or else by position."""
    everything, inputs = range(schema.width), schema.input_positions
    if tuple(table.names) == tuple(schema.names):
        return dict(zip(everything, everything, strict=True))
    if table.given_names:
        names = Names(table.names, table.origin)
        if schema.given_names or all(names.get(name) is not None for name in schema.input_names):
            where = {j: names.position(schema.names[j]) for j in inputs}
            for j in (schema.label, schema.weight):
                if j is not None and (found := names.get(schema.names[j])) is not None:
                    where[j] = found
            return where
    for order in (everything, [j for j in everything if j != schema.label], sorted(inputs)):
        if len(order) == len(table.names):
            return {j: position for position, j in enumerate(order)}
    raise InputError(
        f"{table.origin} has {len(table.names)} columns, which cannot be matched with the "
        f"training data's {schema.width}. Give it a header with "
        f"{words.listed(schema.input_names, MOST_LISTED)}."
    )


def _level_numbers(table: Table, j: int, levels: list[Any], exact: bool) -> np.ndarray:
    column = table.coded(j, levels, exact)
    found = spellings.find(column.values, levels, exact)
    numbers = [-1 if number is None else number for number in found]
    if -1 in numbers:
        position = numbers.index(-1)
        place = f"{table.locate(column.first_row(position))}, column {table.names[j]!r}"
        problem = spellings.not_found("level", column.values[position], levels)
        raise InputError(f"{place}: {problem} The training data has no other level.")
    return column.mapped(numbers)


def _assemble(blocks: list[tuple[np.ndarray, int | None]], n: int) -> Matrix:
    """Each block is a column of numbers, or of level numbers with how many indicators they take.

    An empty categorical cell is NaN in each indicator, so its mean is each level's share.
    """
    width = sum(1 if count is None else count for _, count in blocks)
    if n * width > DENSE_CELLS and width > 10 * len(blocks):
        parts = [_sparse_block(values, count) for values, count in blocks]
        return sparse.csr_array(sparse.hstack(parts, format="csr"))
    X = np.empty((n, width))
    step = max(BLOCK_CELLS // max(width, 1), 256)  # so that transposing stays in the cache
    for start in range(0, n, step):
        pieces = [_dense_block(values[start : start + step], count) for values, count in blocks]
        X[start : start + step] = np.concatenate(pieces).T
    return X


def _dense_block(values: np.ndarray, count: int | None) -> np.ndarray:
    if count is None:
        return values[None]
    ones = values == np.arange(1, count + 1)[:, None]
    return ones if values.min() >= 0 else np.where(values < 0, np.nan, ones)


def _sparse_block(values: np.ndarray, count: int | None) -> sparse.csr_array:
    if count is None:
        return sparse.csr_array(values[:, None])
    rows = np.flatnonzero(values > 0)
    ones = sparse.csr_array((np.ones(len(rows)), (rows, values[rows] - 1)), (len(values), count))
    empty = sparse.csr_array(values[:, None] < 0) @ sparse.csr_array(np.full((1, count), np.nan))
    return ones + empty

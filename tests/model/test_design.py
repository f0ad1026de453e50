import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from gdlab.model.design import Design, Units
from gdlab.model.features.pieces import cut_into_pieces
from tests.plain import close, sample, with_ones


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("d", [5, 450])
@pytest.mark.slow
def test_constants_and_least_squares_match_numpy(storage, d):
    X, y = sample(600, d, density=0.3)
    X[:, 0] += 100
    repeats = np.arange(600) % 3 + 1.0
    design = Design(storage(X), y, repeats, X.mean(0), X.std(0))
    A = with_ones((X - X.mean(0)) / X.std(0)) * np.sqrt(repeats / repeats.sum())[:, None]
    close(design.largest_eigenvalue, np.linalg.norm(A, 2) ** 2)
    close(design.largest_row, 600 * (A**2).sum(axis=1).max())
    close(design.least_squares(), np.linalg.lstsq(A, A[:, 0] * (2 * y - 1))[0], 1e-8)


def test_weights_in_the_files_units_give_the_same_scores():
    X, _ = sample()
    units, trained = Units(X.mean(0), X.std(0), True), np.arange(15.0).reshape(5, 3)
    close(with_ones(X) @ units.to_file(trained), with_ones((X - X.mean(0)) / X.std(0)) @ trained)
    close(units.to_trained(units.to_file(trained)), trained)


@given(st.lists(st.integers(0, 90), min_size=1, max_size=30))
def test_pieces_hold_rows_of_any_length_with_little_padding(lengths):
    dense = np.array([np.r_[1 : k + 1, np.zeros(90 - k)] for k in lengths])
    pieces = cut_into_pieces(sparse.csr_array(dense), 1, "float64")
    back = np.zeros_like(dense)
    np.add.at(back, (pieces.line[..., None], pieces.position[..., 0]), pieces.value)
    assert (back == dense).all()
    assert pieces.value.size <= 8 * (sum(lengths) + len(lengths))

"""What the Hessian at an unpenalised optimum tells: standard errors, and the flat directions."""

from typing import NamedTuple

import numpy as np

from gdlab.methods.optimum.frames import Frame
from gdlab.model.design import Design

# Eigenvalues of a Hessian of unit diagonal below this, times the largest, are collinearity.
SMALLEST_EIGENVALUE = 1e-14
# A weight is identified if no more of it than this lies along the flat directions.
MOST_FLAT_SHARE = 1e-6


class Spectrum(NamedTuple):
    """Of the Hessian after its rows and columns are multiplied by `scale`."""

    scale: np.ndarray
    values: np.ndarray  # 0 for a flat direction
    vectors: np.ndarray


def spectra(hessians: np.ndarray) -> list[Spectrum]:
    diagonal = np.einsum("bii->bi", hessians)
    scale = np.where(diagonal > 0, diagonal, 1) ** -0.5
    values, vectors = np.linalg.eigh(scale[:, :, None] * hessians * scale[:, None, :])
    values = np.where(values > SMALLEST_EIGENVALUE * values[:, -1:], values, 0)
    return [Spectrum(*each) for each in zip(scale, values, vectors, strict=True)]


def flat_directions(frame: Frame, spectrum: Spectrum) -> np.ndarray | None:
    """An orthonormal basis, as trained, of the directions that change no probability."""
    if spectrum.values.all():
        return None
    flat = frame.as_trained(_directions(frame, spectrum)[spectrum.values == 0])
    return np.linalg.qr(flat.reshape(len(flat), -1).T)[0]


def standard_errors(frame: Frame, spectrum: Spectrum) -> np.ndarray:
    """From the inverse of the summed loss's Hessian. Under softmax, of contrasts with class 0."""
    design, curved = frame.design, spectrum.values > 0
    written = frame.units.to_file(frame.widened(_directions(frame, spectrum)))
    if design.classes > 2:
        written = written - written[..., :1]
    squares = written**2
    variances = np.tensordot(1 / spectrum.values[curved], squares[curved], 1)
    identified = squares[~curved].sum(axis=0) < MOST_FLAT_SHARE**2 * squares.sum(axis=0)
    return np.where(identified, np.sqrt(variances * likelihood_unit(design)), np.nan)


def likelihood_unit(design: Design) -> float:
    """The share of a row of weight 1."""
    repeats = design.n if design.row_weights is None else design.row_weights.sum()
    return float(design.shares.sum() / repeats)


def _directions(frame: Frame, spectrum: Spectrum) -> np.ndarray:
    directions = spectrum.vectors.T * spectrum.scale
    return directions.reshape(len(directions), len(frame.columns), -1)

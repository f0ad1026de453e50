"""What the Hessian at an unpenalised optimum tells: standard errors, and the flat directions."""

import numpy as np

from gdlab.model.design import Design
from gdlab.optimum.batch import Evaluation
from gdlab.optimum.frames import Frame
from gdlab.optimum.inverse import Spectrum, spectrum

# A weight is identified if no more of it than this lies along the flat directions.
MOST_FLAT_SHARE = 1e-6
# Of a Hessian with a unit diagonal. A smaller curvature has lost half of its digits.
LEAST_PLAIN_CURVATURE = 1e-8


def spectra(point: Evaluation, thorough: bool) -> list[Spectrum]:
    def times(vector: np.ndarray) -> np.ndarray:
        return point.hessian_times(vector.reshape(point.weights.shape)).reshape(vector.shape)

    hessian = point.hessian()
    found = spectrum(hessian, point.precision, times if thorough else None)
    if not thorough and ((found.curvatures > 0) & (found.curvatures < LEAST_PLAIN_CURVATURE)).any():
        found = spectrum(hessian, point.precision, times)
    return [Spectrum(*each) for each in zip(*found, strict=True)]


def flat_directions(frame: Frame, spectrum: Spectrum) -> np.ndarray | None:
    """An orthonormal basis, as trained, of the directions that change no probability."""
    if spectrum.curvatures.all():
        return None
    flat = frame.as_trained(_directions(frame, spectrum)[spectrum.curvatures == 0])
    return np.linalg.qr(flat.reshape(len(flat), -1).T)[0]


def standard_errors(frame: Frame, spectrum: Spectrum) -> np.ndarray:
    """From the inverse of the summed loss's Hessian. Under softmax, of contrasts with class 0."""
    design, curved = frame.design, spectrum.curvatures > 0
    written = frame.units.to_file(frame.widened(_directions(frame, spectrum)))
    if design.classes > 2:
        written = written - written[..., :1]
    squares = written**2
    variances = np.tensordot(1 / spectrum.curvatures[curved], squares[curved], 1)
    identified = squares[~curved].sum(axis=0) < MOST_FLAT_SHARE**2 * squares.sum(axis=0)
    return np.where(identified, np.sqrt(variances * likelihood_unit(design)), np.nan)


def likelihood_unit(design: Design) -> float:
    """The share of a row of weight 1."""
    repeats = design.n if design.row_weights is None else design.row_weights.sum()
    return float(design.shares.sum() / repeats)


def _directions(frame: Frame, spectrum: Spectrum) -> np.ndarray:
    return spectrum.directions.T.reshape(len(spectrum.curvatures), len(frame.columns), -1)

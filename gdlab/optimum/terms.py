"""Each smooth convex loss near given scores, of shape (problems, rows, outputs).

A margin is a row's own score less a rival class's. One that separation has sent to infinity is no
longer `alive`, and adds nothing to the loss.
"""

from functools import cached_property

import numpy as np

from gdlab.model import closed_form
from gdlab.model.closed_form import Formulas


class Logistic:
    def __init__(self, scores: np.ndarray, labels: np.ndarray, alive: np.ndarray) -> None:
        self.labels, self.alive = labels, alive
        self._signs = np.where(labels > 0, 1.0, -1.0)[..., None]
        self._margins = np.where(alive, self.margins(scores), np.inf)

    def margins(self, scores: np.ndarray) -> np.ndarray:
        return self._signs * scores

    @cached_property
    def values(self) -> np.ndarray:
        return closed_form.losses(self._margins.ravel(), np.ones(1)).reshape(self.labels.shape)

    @cached_property
    def slopes(self) -> np.ndarray:
        return closed_form.signed_residuals(self._signs * self._margins, self._signs)

    @cached_property
    def curvatures(self) -> np.ndarray:
        """The second derivative in each score."""
        return np.abs(self.slopes) * closed_form.sigmoid(self._margins)

    def curved(self, moves: np.ndarray) -> np.ndarray:
        """The first-order change of the slopes when the scores move."""
        return self.curvatures * moves

    def shrinkage(self, moves: np.ndarray) -> np.ndarray:
        """The share of itself that a probability loses in that change, at worst."""
        wrong, gain = np.abs(self.slopes), self.margins(moves)
        return np.where(self.alive, np.maximum(gain, 0) - wrong * gain, 0)


class Exponential(Logistic):
    @cached_property
    def values(self) -> np.ndarray:
        return np.exp(-self._margins[..., 0])

    @cached_property
    def slopes(self) -> np.ndarray:
        return -self._signs * self.curvatures

    @cached_property
    def curvatures(self) -> np.ndarray:
        return self.values[..., None]

    def shrinkage(self, moves: np.ndarray) -> np.ndarray:
        return np.where(self.alive, self.margins(moves), 0)


class Softmax:
    def __init__(self, scores: np.ndarray, labels: np.ndarray, alive: np.ndarray) -> None:
        self.labels, self.alive = labels, alive
        self._own = np.arange(scores.shape[-1]) == labels[..., None]
        self._rows = np.where(alive | self._own, scores, -np.inf).reshape(labels.size, -1)

    def margins(self, scores: np.ndarray) -> np.ndarray:
        return np.take_along_axis(scores, self.labels[..., None], axis=-1) - scores

    @cached_property
    def values(self) -> np.ndarray:
        return closed_form.losses(self._rows, self.labels.ravel()).reshape(self.labels.shape)

    @cached_property
    def slopes(self) -> np.ndarray:
        return closed_form.residuals(self._rows, self.labels.ravel()).reshape(self.alive.shape)

    @cached_property
    def probabilities(self) -> np.ndarray:
        return np.where(self._own, np.exp(-self.values)[..., None], self.slopes)

    @cached_property
    def curvatures(self) -> np.ndarray:
        rest = np.where(self._own, -self.slopes, 1 - self.slopes)
        return self.probabilities * rest

    def curved(self, moves: np.ndarray) -> np.ndarray:
        return self.probabilities * self._growth(moves)

    def shrinkage(self, moves: np.ndarray) -> np.ndarray:
        return np.where(self.alive | self._own, -self._growth(moves), 0)

    def _growth(self, moves: np.ndarray) -> np.ndarray:
        # Measured from the row's own class, so that a nearly certain row cancels no digits.
        gains = self.margins(moves)
        return np.einsum("bnk,bnk->bn", self.probabilities, gains)[..., None] - gains


class Squares:
    """Half the squared distance to labels that are any numbers."""

    def __init__(self, scores: np.ndarray, labels: np.ndarray, alive: np.ndarray) -> None:
        self.slopes = np.where(alive, scores - labels[..., None], 0)
        self.values = self.slopes[..., 0] ** 2 / 2
        self.curvatures = alive.astype(float)

    def curved(self, moves: np.ndarray) -> np.ndarray:
        return self.curvatures * moves

    def shrinkage(self, moves: np.ndarray) -> np.ndarray:
        """Every slope is a feasible dual point."""
        return np.zeros_like(moves)


class Own:
    """A user's loss, of which only the composite solver asks anything."""

    def __init__(
        self, formulas: Formulas, scores: np.ndarray, labels: np.ndarray, alive: np.ndarray
    ) -> None:
        self._formulas, self._rows, self._alive = formulas, (scores.ravel(), labels.ravel()), alive
        self.values = self._counted(formulas.losses(*self._rows))[..., 0]
        self.slopes = self._counted(formulas.slopes(*self._rows))

    @cached_property
    def curvatures(self) -> np.ndarray:
        """A negative one beyond rounding is kept, and spoils the Hessian."""
        found = self._counted(
            self._formulas.curvatures_times(*self._rows, np.ones(self._alive.size))
        )
        return np.where(found < -1e-12 * np.abs(found).max(), found, found.clip(0))

    def _counted(self, of_rows: np.ndarray) -> np.ndarray:
        return np.where(self._alive, of_rows.reshape(self._alive.shape), 0)


Terms = Logistic | Softmax | Squares

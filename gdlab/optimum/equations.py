"""Newton's equations by conjugate gradients, preconditioned with the Hessian or its diagonal."""

import numpy as np

from gdlab.optimum.batch import Evaluation, largest, total
from gdlab.optimum.inverse import Product, pseudo_inverse

# Past this many weights the Hessian is only ever multiplied by vectors.
MOST_FACTORED = 1500
# A direction with less curvature than this, relative to its coordinates', is rounding noise.
FLAT = 1e-28
MOST_PRODUCTS = 500
MOST_FACTORED_PRODUCTS = 30
# A Hessian of fewer multiplications is cheaper to form than to do without.
CHEAP_HESSIAN = 2e7
STALE_AFTER_PRODUCTS = 10
DIAGONAL_SHARE = 0.01


class Solver:
    """Solves Newton's equations. It keeps a costly Hessian for as long as that still serves.

    A thorough one pays a product for each weight to tell nearly collinear columns apart.
    """

    def __init__(self, thorough: bool = False, most_factored: int = MOST_FACTORED) -> None:
        self._thorough, self._most_factored = thorough, most_factored
        self._hessian = self._added = self._free = np.zeros(0)
        self._at: Evaluation | None = None
        self._inverse: Product | None = None
        self._products = 0

    def solve(
        self,
        point: Evaluation,
        target: np.ndarray,
        added: np.ndarray,
        free: np.ndarray,
        accuracy: np.ndarray | float,
        noise: np.ndarray,
    ) -> np.ndarray:
        """x with (H + diag(added)) x = target in the free weights, and 0 in the others."""
        factored = free[0].size <= self._most_factored
        prepare = self._factored if factored else _diagonal
        precondition, diagonal = prepare(point, np.broadcast_to(added, free.shape), free)
        x, residual = np.zeros(target.shape), target * free
        direction = precondition(residual)
        size = first = total(residual * direction)
        going = size > 0
        self._products = 0
        for _ in range(MOST_FACTORED_PRODUCTS if factored else MOST_PRODUCTS):
            going &= (size > accuracy**2 * first) & largest(np.abs(residual) > noise)
            if not going.any():
                break
            self._products += 1
            image = (point.hessian_times(direction) + added * direction) * free
            curvature = total(direction * image)
            going &= curvature > FLAT * total(diagonal * direction**2)
            length = np.where(going, size / curvature, 0)
            x += length * direction
            residual -= length * image
            guess = precondition(residual)
            size, before = total(residual * guess), size
            direction = np.where(going, guess + size / before * direction, 0)
        return x

    def _factored(
        self, point: Evaluation, added: np.ndarray, free: np.ndarray
    ) -> tuple[Product, np.ndarray]:
        count, rows, _ = point.scores.shape
        # Without l2 a curvature can fall to nothing, and an old Hessian would hide that.
        reusable = (
            len(self._hessian) == count == 1
            and rows * point.weights.size**2 > CHEAP_HESSIAN
            and self._products <= STALE_AFTER_PRODUCTS
            and point.batch.l2.any()
        )
        if not (self._at is point or reusable):
            self._hessian, self._at, self._inverse = point.hessian(), point, None
        same = np.array_equal(added, self._added) and np.array_equal(free, self._free)
        if self._inverse is None or not same:
            self._added, self._free, self._inverse = added, free, self._invert(point, added, free)
        return self._inverse, np.einsum("bii->bi", self._hessian).reshape(free.shape) + added

    def _invert(self, point: Evaluation, added: np.ndarray, free: np.ndarray) -> Product:
        count = len(free)
        kept = np.flatnonzero(free.reshape(count, -1).any(axis=0))
        if not len(kept):
            return np.zeros_like

        def narrowed(weights: np.ndarray) -> np.ndarray:
            return (weights * free).reshape(count, -1)[:, kept]

        def widened(vector: np.ndarray) -> np.ndarray:
            weights = np.zeros(free.shape)
            weights.reshape(count, -1)[:, kept] = vector
            return weights * free

        def times(vector: np.ndarray) -> np.ndarray:
            return narrowed(point.hessian_times(weights := widened(vector)) + added * weights)

        mask = narrowed(free)[..., None]
        matrix = self._hessian[:, kept[:, None], kept] * (mask & mask.mT)
        matrix[:, np.arange(len(kept)), np.arange(len(kept))] += narrowed(added)
        inverse = pseudo_inverse(matrix, point.precision, times if self._thorough else None)
        return lambda residual: widened(inverse(narrowed(residual)[..., None])[..., 0])


def _diagonal(point: Evaluation, added: np.ndarray, free: np.ndarray) -> tuple[Product, np.ndarray]:
    diagonal = point.diagonal + added
    # With l2 most eigenvalues of a wide Hessian are equal, and the full diagonal would part them.
    tempered = np.where(point.batch.l2 > 0, DIAGONAL_SHARE * point.diagonal + added, diagonal)
    inverse = np.where(free & (tempered > 0), 1 / tempered, 0)
    return (lambda residual: inverse * residual), diagonal

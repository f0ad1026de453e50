"""Newton steps by conjugate gradients, preconditioned with the Hessian or with its diagonal."""

from collections.abc import Callable

import numpy as np

from gdlab.methods.optimum.batch import Point, largest, total

# Past this many weights the Hessian is only ever multiplied by vectors.
MOST_FACTORED = 1500
# Added to a Hessian of unit diagonal, so that collinear columns leave it invertible.
RIDGE = 1e-12
# A direction with less curvature than this, relative to its coordinates', is rounding noise.
FLAT = 1e-24
MOST_PRODUCTS = 500
MOST_FACTORED_PRODUCTS = 30
# A Hessian of fewer multiplications is cheaper to form than to do without.
CHEAP_HESSIAN = 2e7
STALE_AFTER_PRODUCTS = 10
MOST_PINNING_ROUNDS = 8


class Stepper:
    """Solves Newton's equations. It keeps a costly Hessian for as long as that still serves."""

    def __init__(self) -> None:
        self._hessian: np.ndarray | None = None
        self._at: Point | None = None
        self._products = 0

    def step(self, point: Point, accuracy: np.ndarray, damping: np.ndarray) -> np.ndarray:
        """The step to the least point of the quadratic model, or with l1 to a low point of it."""
        w, l2, l1 = point.weights, point.batch.l2, point.batch.l1
        gradient, noise = point.gradient + l2 * w, point.precision / 4 * point.bulk
        if not l1.any():
            return self.solve(point, -gradient, l2, np.ones(w.shape, bool), accuracy, noise)
        # Within an orthant l1 is linear. A weight that would leave its orthant is pinned to zero.
        orthant = np.where(w != 0, np.sign(w), -np.sign(gradient))
        free = (w != 0) | (np.abs(gradient) > l1) | (l1 == 0)
        added, step = l2 + damping * point.diagonal, np.zeros(w.shape)
        for _ in range(MOST_PINNING_ROUNDS):
            pull = gradient + l1 * orthant + point.hessian_times(step) + added * step
            step = step + self.solve(point, -pull, added, free, accuracy, noise)
            crossing = free & (l1 > 0) & ((w + step) * orthant < 0)
            if not crossing.any():
                break
            free, step = free & ~crossing, np.where(crossing, -w, step)
        return step

    def solve(
        self, point: Point, target: np.ndarray, added: np.ndarray, free: np.ndarray,
        accuracy: np.ndarray | float, noise: np.ndarray | float,
    ) -> np.ndarray:  # fmt: skip
        """x with (H + diag(added)) x = target in the free weights, and 0 in the others."""
        precondition, diagonal = self._preconditioner(point, added, free)
        x, residual = np.zeros(target.shape), target * free
        direction = precondition(residual)
        size = first = total(residual * direction)
        going = size > 0
        self._products = 0
        for _ in range(MOST_PRODUCTS if self._hessian is None else MOST_FACTORED_PRODUCTS):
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

    def _preconditioner(
        self, point: Point, added: np.ndarray, free: np.ndarray
    ) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        count, size = len(free), free[0].size
        if size > MOST_FACTORED:
            diagonal = point.diagonal + added
            inverse = np.where(free & (diagonal > 0), 1 / diagonal, 0)
            return (lambda residual: inverse * residual), diagonal
        hessian = self._recent_hessian(point)
        diagonal = np.einsum("bii->bi", hessian).reshape(free.shape) + added
        scale = np.where(free & (diagonal > 0), diagonal**-0.5, 0).reshape(count, size, 1)
        unit = scale * hessian * scale.mT
        unit[:, np.arange(size), np.arange(size)] = 1 + RIDGE
        inverse = np.linalg.inv(unit)

        def precondition(residual: np.ndarray) -> np.ndarray:
            return (scale * (inverse @ (scale * residual.reshape(scale.shape)))).reshape(free.shape)

        return precondition, diagonal

    def _recent_hessian(self, point: Point) -> np.ndarray:
        count, rows, _ = point.scores.shape
        # Without l2 a curvature can fall to nothing, and an old Hessian would hide that.
        reusable = (
            count == 1
            and rows * point.weights.size**2 > CHEAP_HESSIAN
            and self._products <= STALE_AFTER_PRODUCTS
            and point.batch.l2.any()
        )
        if self._hessian is None or not (self._at is point or reusable):
            self._hessian, self._at = point.hessian(), point
        return self._hessian

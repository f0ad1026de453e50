"""The cells of the grid, and the work in each."""

from dataclasses import dataclass
from functools import cache
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from experiments.benchmarks import by_hand, workloads
from experiments.benchmarks.grid import baselines, own_methods, problems, scripts
from gdlab.engine.sampling import Sampler, steps_per_epoch

L2 = 1e-3
# Rows, weights with the intercept, and the share of entries that are not 0.
DATA = {"dense": (16_384, 64, 1.0), "sparse": (16_384, 128, 0.1), "wide": (1_024, 2_048, 1.0)}
# A solver stops after a few steps, so it gets this many times the rows.
SOLVER_ROWS = 8
# Step sizes and seeds.
SWEEPS = {"1 run": (1, 1), "8 rates": (8, 1), "8 × 5": (8, 5), "20 seeds": (1, 20)}
BATCHES = {"1": 1, "32": 32, "all": None}
IN_A_BOX = {
    "constraint": {"use": "box", "radius": baselines.RADIUS},
    "penalize_intercept": True,
    "l2": 0.0,
}


class Family(NamedTuple):
    use: Any
    script: Any
    rate: float | None  # the largest. A solver has none, and is swept over l2.
    batches: tuple[str, ...] = ("1", "32", "all")
    steps: int | None = None  # of one run, at most
    cost: int = 1  # of a step, roughly, against SGD's
    has_coin: bool = False
    settings: dict[str, Any] = {}  # noqa: RUF012
    model: dict[str, Any] = {}  # noqa: RUF012
    data: tuple[str, ...] = tuple(DATA)
    sweeps: tuple[str, ...] = tuple(SWEEPS)
    problem: type[scripts.Run] = scripts.Run


def baseline(name: str, rate: float | None, batch: str, **others: Any) -> dict[str, Family]:
    """It has one batch size, and only the smallest and the largest sweep."""
    sweeps = "1 run", "8 rates" if rate is None else "8 × 5"
    return {name: Family(name, getattr(baselines, name), rate, (batch,), sweeps=sweeps, **others)}


def posed(script: Any, model: dict[str, Any], **others: Any) -> Family:
    """GD on another problem."""
    return Family("gd", script, 0.2, ("all",), model=model, sweeps=("1 run", "8 × 5"), **others)


def in_a(ball: str) -> dict[str, Any]:
    constraint = {"use": ball, "radius": problems.RADIUS}
    return {"constraint": constraint, "penalize_intercept": True, "l2": 0.0}


FAMILIES = {
    "gd": Family("gd", scripts.sgd, 0.2),
    "adam": Family("optax.adam", scripts.adam, 0.003),
    "svrg": Family("svrg", scripts.svrg, 0.2, ("1", "32")),
    "saga": Family("saga", scripts.saga, 0.2, ("1", "32")),
    "newton": Family("newton", scripts.newton, None, ("all",), 100),
    "lbfgs": Family("lbfgs", scripts.lbfgs, None, ("all",), 100),
    "pla": Family("pla", scripts.pla, 1.0, ("all",)),
    "own table": Family(own_methods.sag, scripts.sag, 0.01, ("1", "32"), cost=5),
    "own coin": Family(
        own_methods.loopless_svrg, scripts.loopless_svrg, 0.2, ("1", "32"), cost=4, has_coin=True
    ),
    "own eigh": Family(own_methods.shampoo, scripts.shampoo, 0.2, ("32", "all"), 2_000),
    **baseline("loopless_svrg", 0.2, "1", has_coin=True),
    **baseline("sarah", 0.2, "1"),
    **baseline("page", 0.02, "1", has_coin=True),
    **baseline("loopless_katyusha", 0.2, "1", cost=2, has_coin=True),
    **baseline("stochastic_polyak", 1.0, "1", cost=2),
    **baseline("clipped_sgd", 0.2, "1", cost=2),
    **baseline("adaptive_gd", 0.2, "all"),
    # Under a weak penalty it wanders, and rounding then decides where it ends.
    **baseline("barzilai_borwein", 0.2, "all", model={"l2": 0.5}),
    **baseline("frank_wolfe", 0.005, "all", model=IN_A_BOX),
    **baseline("coordinate_descent", 1.0, "all", cost=8),
    **baseline("bfgs", None, "all", steps=100),
    # It refuses the wide data.
    **baseline(
        "cubic_newton",
        None,
        "all",
        steps=100,
        settings={"learning_rate": baselines.CUBIC_RATE},
        data=("dense", "sparse"),
    ),
    "nonconvex": posed(
        scripts.sgd,
        {"penalty": {"use": "nonconvex", "strength": problems.STRENGTH}},
        problem=problems.Nonconvex,
    ),
    "least squares": posed(scripts.sgd, {"loss": "least_squares"}, problem=problems.LeastSquares),
    "l2 ball": posed(problems.projected, in_a("l2_ball"), problem=problems.InL2Ball),
    "l1 ball": posed(problems.projected, in_a("l1_ball"), problem=problems.InL1Ball),
    "network": Family(
        "gd",
        problems.on_network,
        0.2,
        ("32", "all"),
        cost=4,
        model={"network": {"use": "mlp", "hidden": problems.HIDDEN}, "init": None},
        sweeps=("1 run", "8 × 5"),
        problem=problems.Network,
    ),
    "importance": Family(
        "saga",
        problems.by_importance,
        0.2,
        ("1",),
        settings={"sampling": "importance"},
        sweeps=("1 run", "8 × 5"),
    ),
}


@cache
def data_of(kind: str, times: int) -> tuple[Any, np.ndarray]:
    """Rows of about length 1, with noisy labels."""
    (n, width, density), rng = DATA[kind], np.random.default_rng(0)
    shape = times * n, width - 1
    X = rng.normal(size=shape) * (rng.random(shape) < density) / np.sqrt(width * density)
    y = X @ rng.normal(size=width - 1) + rng.logistic(size=len(X)) > 0
    return (sparse.csr_array(X) if density < 1 else X), y.astype(np.int64)


@dataclass(frozen=True)
class Cell:
    family: str
    data: str
    batch: str
    sweep: str

    def __str__(self) -> str:
        return f"{self.family}, {self.data}, batch {self.batch}, {self.sweep}"

    @property
    def rows(self) -> tuple[Any, np.ndarray]:
        return data_of(self.data, SOLVER_ROWS if FAMILIES[self.family].rate is None else 1)

    @property
    def steps(self) -> int:
        """Enough for some tenths of a second, so that neither side's fixed costs decide."""
        family, (rates, seeds) = FAMILIES[self.family], SWEEPS[self.sweep]
        if family.rate is None:
            return family.steps
        steps = {"1": 800_000, "32": 80_000, "all": 400}[self.batch] // family.cost
        if self.data == "wide" and self.batch != "all":
            steps //= 10
        steps = min(steps, family.steps or steps) / (rates * seeds) ** (2 / 3)
        return max(round(steps / scripts.RECORDS), 1) * scripts.RECORDS

    def _swept(self, scale: float) -> np.ndarray:
        largest = FAMILIES[self.family].rate or L2
        return scale * largest * np.geomspace(1, 0.1, SWEEPS[self.sweep][0])

    def ours(self, scale: float) -> np.ndarray:
        """The last objective of each setting and seed."""
        family, size, data = FAMILIES[self.family], BATCHES[self.batch], self.rows
        if family.rate is None:
            method = {"use": family.use, "tolerance": {"grad_norm": scripts.SOLVED}}
            model = {"l2": self._swept(scale)}
        else:
            method = {"use": family.use, "learning_rate": self._swept(scale)}
            model = {"l2": L2, "init": "normal"}  # so that seeds differ without batches too
        method, model = method | family.settings, model | family.model
        if size:
            method["batch_size"] = size
        if family.use is own_methods.loopless_svrg:
            method["p"] = size / len(data[1])
        seeds = SWEEPS[self.sweep][1]
        runs = workloads.run(data, method, model=model, steps=self.steps, seeds=seeds).runs
        return runs["objective"].to_numpy().reshape(-1, seeds)

    def hand_written(self, scale: float) -> np.ndarray:
        family, size, (X, y) = FAMILIES[self.family], BATCHES[self.batch], self.rows
        swept, seeds = self._swept(scale), np.arange(SWEEPS[self.sweep][1])
        data = by_hand.with_ones(X), y * 1.0
        if family.rate is None:
            return np.asarray(scripts.solve(family.script, data, swept))[:, :1]
        # gdlab's own draws, so that the two sides' answers can be compared to many digits.
        streams = [np.random.SeedSequence(seed, spawn_key=(2,)) for seed in seeds]
        starts = np.array([np.random.default_rng(s).normal(size=X.shape[1] + 1) for s in streams])
        batches = None
        if size:
            sampling = family.settings.get("sampling", "reshuffle")
            chances = problems.chances_of(data[0]) if sampling == "importance" else None
            rows = [
                Sampler(len(y), size, sampling, s, chances).batches(0, self.steps) for s in seeds
            ]
            batches = np.reshape(rows, (len(seeds), scripts.RECORDS, -1, size))
        measures = scripts.sweep(
            family.script,
            family.problem,
            family.has_coin,
            self.steps,
            steps_per_epoch(len(y), size),
            data,
            family.model.get("l2", L2),
            swept,
            (seeds.astype(np.uint32), starts, batches),
        )
        return np.asarray(measures)[..., -1, 0].T


def all_cells() -> list[Cell]:
    return [
        Cell(name, data, batch, sweep)
        for name, family in FAMILIES.items()
        for data, batch, sweep in product(family.data, family.batches, family.sweeps)
        if family.rate is not None or SWEEPS[sweep][1] == 1  # no seed changes a solver's run
    ]


def quick_cells() -> list[Cell]:
    """One sweep for each family, data and batch, taking the sweeps in turn."""
    lines = groupby(all_cells(), lambda cell: (cell.family, cell.data, cell.batch))
    lines = [list(cells) for _, cells in lines]
    return [cells[i % len(cells)] for i, cells in enumerate(lines)]

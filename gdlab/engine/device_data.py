"""A tile's data, sent to the devices once."""

from dataclasses import dataclass, field, replace

import jax
import numpy as np

from gdlab.engine.devices import Placement
from gdlab.model.problem import Problem


@dataclass(frozen=True, eq=False)
class DeviceData:
    """Problems on the host, without penalties, and the copies of them that devices hold."""

    train: Problem
    test: Problem | None = None
    in_parts: bool = False  # whether `train` has only the rows of this process's devices
    _sent: dict[tuple[Placement, bool], Problem] = field(default_factory=dict)

    def on(self, placement: Placement, test: bool = False) -> Problem:
        if (placement, test) not in self._sent:
            problem = self.test if test else self.train
            assert problem is not None
            problem = replace(problem, axis=placement.axis)
            self._sent[placement, test] = placement.put_data(problem, self.in_parts and not test)
        return self._sent[placement, test]

    @classmethod
    def stacked(cls, parts: list["DeviceData"]) -> "DeviceData":
        pairs = [(part.train, part.test) for part in parts]
        return cls(*jax.tree.map(lambda *leaves: np.stack(leaves), *pairs))

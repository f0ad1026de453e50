import json
import os

import jax
import numpy as np
from benchopt import BaseSolver
from benchopt.stopping_criterion import NoCriterion

from experiments.benchmarks import by_hand
from experiments.benchmarks.command import BATCH, EPOCHS, RECORDS

stretch = jax.jit(by_hand.sgd_steps)


class Solver(BaseSolver):
    name = "sgd"
    parameters = {"rate": json.loads(os.environ["STUDY_RATES"])}
    stopping_criterion = NoCriterion(strategy="callback")

    def set_objective(self, X, y):
        self.X, self.y = jax.device_put((by_hand.with_ones(X), y))

    def get_next(self, stop_val):
        return stop_val + 1

    def run(self, callback):
        self.w = np.zeros(self.X.shape[1])
        stretches = iter(by_hand.reshuffled(len(self.y), 1, EPOCHS, RECORDS, BATCH, None)[0])
        while callback():
            self.w = stretch(self.X, self.y, self.rate, self.w, next(stretches))

    def get_result(self):
        return {"w": np.asarray(self.w)}

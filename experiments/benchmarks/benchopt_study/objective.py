"""Row 7 of the benchmarks, as a benchopt user would set it up."""

import numpy as np
from benchopt import BaseObjective


class Objective(BaseObjective):
    name = "logistic regression"

    def set_data(self, X, y):
        self.X, self.y = X, y

    def get_objective(self):
        return {"X": self.X, "y": self.y}

    def get_one_result(self):
        return {"w": np.zeros(self.X.shape[1] + 1)}

    def evaluate_result(self, w):
        return np.logaddexp(0, (1 - 2 * self.y) * (self.X @ w[1:] + w[0])).mean()

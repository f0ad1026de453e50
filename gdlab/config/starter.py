"""The commented config that `gdlab init` prints."""

import json
from pathlib import Path
from typing import Any

_DATA_COMMENTS = {
    "name": "or `path: my.csv` with `label: COLUMN`",
    "path": "may also be relative to this file",
    "label": "the column to predict; check this guess",
    "weight": "how many cases each row stands for; check this guess",
    "header": "the first line could be data too; check this guess",
    "features": "the others look like identifiers, mix numbers and words, or are nearly empty",
    "categorical": "number columns to one-hot",
    "missing": "for empty cells: `drop` the row, or fill in the `mean`",
    "standardize": "fitted on the training rows alone",
    "test": "a share held out, to score the winner; `folds: 5` cross-validates",
}

_TRAINING = """\
model:
  l2: 1/n                       # a formula goes wherever a number does; n counts the training cases
epochs: 30
seeds: 3                        # a seed sets the order of the batches
methods:
  - use: newton                 # solves for the optimum; needs no step size
  - use: gd
    learning_rate: [1/L, 2/L]   # a list is a sweep; L is the objective's smoothness
  - use: sgd
    batch_size: min(32, n)
    learning_rate: {log: [0.1/Lb, 10/Lb], num: 3}   # Lb is the smoothness of a batch
  # - use: optax.adam           # any optax optimiser; its other keys are its arguments
  #   learning_rate: 0.01
  # - use: my_file.py:my_method # or your own
  #   learning_rate: 0.1/sqrt(1 + t)
"""
# Past this many weights, a sweep and a certified optimum take minutes.
MOST_WEIGHTS_SWEPT = 100_000
_TRAINING_WHEN_WIDE = """\
model:
  l2: 1/n                       # a formula goes wherever a number does; n counts the training cases
steps: 100                      # the status is `converged` if these were enough
record: 5
gap: false                      # proving the optimum takes long with this many weights
methods:
  - use: lbfgs                  # needs no step size
"""


def starter(file: Path | None = None) -> str:
    """A config for a data file, or for a bundled set. It runs wherever it is saved."""
    data: dict[str, Any] = {"name": "breast_cancer", "standardize": True, "test": 0.2}
    training = _TRAINING
    if file is not None:
        from gdlab.data.suggest import suggest

        data, dataset = suggest(file.expanduser().absolute())
        classes = len(dataset.classes)
        if len(dataset.features) * (classes if classes > 2 else 1) > MOST_WEIGHTS_SWEPT:
            training = _TRAINING_WHEN_WIDE
    lines = ["# Save this as study.yaml, then: gdlab run study.yaml", "data:"]
    for key, value in data.items():
        line = f"  {key}: {_yaml(value)}"
        lines.append(f"{line:<31} # {_DATA_COMMENTS[key]}" if key in _DATA_COMMENTS else line)
    return "\n".join([*lines, training])


def _yaml(value: Any) -> str:
    """As JSON, which is YAML with every name in quotes, so that a column `1e3` stays a name."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)

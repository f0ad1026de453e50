# GD on a smooth function that is no loss over data.
model: {objective: "surface.py:error", init: [1, 1]}
steps: 100
tolerance: {objective: 1e-14}
record: {every: 1}
methods:
  - {use: gd, learning_rate: 0.1}

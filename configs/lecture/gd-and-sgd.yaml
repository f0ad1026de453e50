# On ten points, thirty steps of SGD read as many rows as three steps of GD.
data: {path: ten-points.csv, label: y}
model: {intercept: false, init: [-6, -4]}
record: {every: 1}
seeds: 20
methods:
  - {use: gd, learning_rate: 6, steps: 10}
  - {use: sgd, learning_rate: 2, steps: 30, sampling: replacement}

# The squared error between probability and label is nearly flat where the model is confidently
# wrong, so GD is slow to leave there. Each loss gets its own step size 1/L.
data: {path: ten-points.csv, label: y}
model:
  loss: [cross_entropy, squared]
  intercept: false
  init: [-6, -4]
steps: 200
record: {every: 1}
methods: [gd]

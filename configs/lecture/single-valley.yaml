# Cross-entropy is convex, so GD reaches the same weights from every start.
data: {path: ten-points.csv, label: y}
model:
  intercept: false
  init: [[-6, -4], [-7, 3], [-5, 8], [1, 8], [7, 7], [7, 0], [6, -5], [0, -5]]
steps: 200
record: {every: 1}
methods: [gd]

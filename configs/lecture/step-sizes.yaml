# Steps of a fixed length crawl or bounce. Steps in proportion to the gradient do neither.
# The ten points are uniform on [-1, 1]², with labels drawn from P(+1 | x) = σ(2 x1 + 2 x2).
data: {path: ten-points.csv, label: y}
model: {intercept: false, init: [-6, -4]}
record: {every: 1}
methods:
  - {use: normalized_gd, name: too small, learning_rate: 0.1, steps: 75}
  - {use: normalized_gd, name: too large, learning_rate: 2, steps: 10}
  - {use: gd, name: proportional, learning_rate: 6, steps: 10}

# Under the squared error, the two rows at x = 20 dig a narrow valley near w = 0, and the eight at
# x = 1 a deeper one at w = ln 7. GD stays in the first. SGD, at the same step size, is shaken out.
data: {path: two-valleys.csv, label: y}
model: {loss: squared, intercept: false, init: [-2]}
steps: 3000
record: 300
seeds: 20
methods:
  - {use: gd, learning_rate: 0.1}
  - {use: sgd, learning_rate: 0.1, sampling: replacement}

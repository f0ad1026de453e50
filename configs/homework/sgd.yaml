# Logistic regression by SGD, until an epoch moves the weights by under 0.01. A seed is a target.
data: {use: random_line, n: 100, n_test: 1000}
epochs: 1000
tolerance: {move: 0.01}
seeds: 1000
record: 1
gap: false
methods:
  - {use: sgd, learning_rate: 0.01, sampling: reshuffle}

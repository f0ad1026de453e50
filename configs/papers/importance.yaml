# w8a's worst row is ten times as curved as its mean row. Drawing rows by their smoothness lets
# SAGA take a step five times as long. Both runs use theory's step size, 1/(3 Lb).
data: {name: w8a}
model: {l2: 1/n, intercept: false}
passes: 30
seeds: 5
methods:
  - {use: saga, name: uniform, sampling: replacement}
  - {use: saga, name: importance, sampling: importance}

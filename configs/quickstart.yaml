data: {name: breast_cancer, standardize: true}
model: {l2: 1e-2}
epochs: 50
seeds: 5
methods:
  - use: gd
    learning_rate: [1/L, 4/L, 16/L, 64/L]    # a list is a sweep
  - use: sgd
    batch_size: 16
    learning_rate: {log: [0.01, 1], num: 5}
  - use: optax.adam
    batch_size: 16
    learning_rate: [0.001, 0.003, 0.01, 0.03]

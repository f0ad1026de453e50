# The usual comparison of stochastic methods: three data sets, eight step sizes and five seeds.
data: {name: [a9a, w8a, mushrooms]}
model: {l2: L/1000}
epochs: 20
seeds: 5
methods:
  - {use: sgd, learning_rate: {log: [1e-4/Lmax, 0.3/Lmax], num: 8}}
  - {use: saga, learning_rate: {log: [0.015625/Lmax, 2/Lmax], num: 8}}
  - {use: svrg, learning_rate: {log: [0.015625/Lmax, 2/Lmax], num: 8}}
  - {use: optax.adam, batch_size: 32, learning_rate: {log: [3e-5, 0.1], num: 8}}

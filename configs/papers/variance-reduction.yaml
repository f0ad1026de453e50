# For 60 passes each, at theory's step size: GD crawls, SGD stalls at its noise, and SVRG and SAGA
# converge linearly. An epoch of SVRG is three passes.
data: {name: a9a}
model: {intercept: false, l2: 1/n}
epochs: 60
seeds: 3
record: 20
methods:
  - gd
  - sgd
  - {use: svrg, epochs: 20}
  - saga

# Least squares on labels of -1 and 1, used as a classifier. A seed is a target.
data: {use: random_line, n: 100, n_test: 1000}
steps: 1
seeds: 1000
gap: false
methods: [least_squares]

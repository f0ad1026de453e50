# How many updates the perceptron needs, and how far it ends from the target. A seed is a target.
data: {use: random_line, n: [10, 100], n_test: 1000}
steps: 2000
seeds: 1000
record: 1
gap: false
methods: [pla]

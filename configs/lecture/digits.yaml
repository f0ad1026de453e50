# Four linear classifiers tell 1 from 5 by intensity and symmetry. No line separates the two.
data: {name: digit_features, classes: [1, 5], standardize: true, test: 0.25}
steps: 1000
record: {every: 1}
gap: false
select: accuracy
methods:
  - pla
  - pocket
  - {use: least_squares, name: least squares}
  - {use: newton, name: logistic regression, steps: 50}
